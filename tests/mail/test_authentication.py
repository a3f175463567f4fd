import pytest

from tests.support.mail_parts import mail, read

PASS = (
    "mx.test; spf=pass smtp.mailfrom=partner.test; dkim=pass header.d=partner.test; dmarc=pass header.from=partner.test"
)
FAIL = "mx.test; spf=softfail smtp.mailfrom=partner.test; dkim=none; dmarc=fail header.from=partner.test"


def verdicts(trust, *results, sender="ada@partner.test"):
    return read(mail(*(f"Authentication-Results: {one}" for one in results), sender=sender), trust=trust).authentication


def test_the_trusted_servers_verdicts_are_given():
    found = verdicts("MX.test", "relay.test; spf=none", PASS)
    assert found.model_dump() == {"spf": "pass", "dkim": "pass", "dmarc": "pass", "aligned": True}


@pytest.mark.parametrize("trust", ["none", "other.test", "x.test"])
def test_a_header_that_is_not_trusted_says_nothing(trust):
    assert verdicts(trust, PASS).model_dump(exclude_defaults=True) == {}


@pytest.mark.parametrize("trust", ["topmost", "mx.test"])
def test_a_forged_header_below_the_real_one_is_ignored(trust):
    found = verdicts(trust, FAIL, PASS)
    assert (found.dmarc, found.aligned) == ("fail", False)


@pytest.mark.parametrize(
    ("results", "aligned"),
    [
        (
            "spf=pass (ip is 192.0.2.1) smtp.mailfrom=partner.test; dmarc=pass action=none header.from=partner.test",
            True,
        ),
        ("mx.test; dkim=fail header.d=list.test; dkim=pass header.i=@mail.partner.test", True),
        ("mx.test; spf=pass smtp.mailfrom=eve@evil.test; dkim=pass header.d=evil.test", False),
        ("mx.test; dkim=pass header.d=evilpartner.test", False),
        ("mx.test; dkim=pass header.d=test", False),
        ("mx.test; dmarc=pass header.from=evil.test", False),
        ("mx.test; spf=fail (; dkim=pass header.d=partner.test)", False),
        ('mx.test; spf=pass smtp.mailfrom="; dkim=pass header.d=partner.test "@evil.test', False),
    ],
)
def test_a_pass_is_aligned_only_if_it_vouches_for_the_from_domain(results, aligned):
    assert verdicts("topmost", results).aligned is aligned


def test_a_second_from_address_needs_its_own_pass():
    assert not verdicts("topmost", PASS, sender="ada@partner.test, boss@acme.test").aligned
