import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.runtime.secret import NoSecret, Server, parse_secret

GOOD = {"email_url": "mail.acme.test", "email_token": "ada@acme.test:hunter2"}


def test_a_bare_host_means_imaps_and_starttls_and_the_token_is_cut_at_its_first_colon():
    secret = parse_secret(GOOD | {"email_token": "ada:a:b "})
    assert (secret.imap, secret.smtp) == (
        Server("mail.acme.test", 993, "tls"),
        Server("mail.acme.test", 587, "starttls"),
    )
    assert (secret.login, secret.password) == ("ada", "a:b ")
    assert "a:b" not in repr(secret)


@pytest.mark.parametrize("between", [" ", ",", "; ", "\r\n"])
def test_urls_may_be_separated_in_any_usual_way(between):
    secret = parse_secret(GOOD | {"email_url": f"IMAP://In.test{between}smtps://[::1]:2465/?from=a+b@acme.test"})
    assert (secret.imap, secret.smtp) == (Server("in.test", 143, "starttls"), Server("::1", 2465, "tls"))
    assert secret.envelope_from == "a+b@acme.test"


def test_a_relay_is_given_no_credential():
    secret = parse_secret(GOOD | {"email_url": "imaps://a.test smtp://relay.test:25?from=r&d@acme.test&AUTH=None"})
    login = secret.transport_login
    assert (login.server, login.user, login.password) == (Server("relay.test", 25, "starttls"), "", "")
    assert secret.envelope_from == "r&d@acme.test"


def test_what_an_editor_leaves_around_a_field_changes_nothing():
    messy = {"\ufeffEMAIL_URL ": " Mail.Acme.test\r\n", "Email_Token": "\ufeff ada@acme.test:hunter2\r\n"}
    assert parse_secret(messy) == parse_secret(GOOD)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"email_token": None}, "no email_token"),
        ({"email_token": "hunter2"}, "login:password"),
        ({"email_token": "ada:hunter2\r\nQUIT"}, "line break"),
        ({"email_token": 5}, "must be text"),
        ({"email_url": "imaps://ada:hunter2@mail.test"}, "holds a login"),
        ({"email_url": "ada@acme.test:hunter2"}, "not a host name"),
        ({"email_url": "mail.test:993"}, "IMAP's or SMTP's"),
        ({"email_url": "smtp://mail.test"}, "no IMAP server"),
        ({"email_url": "imaps://a.test imaps://b.test"}, "two IMAP servers"),
        ({"email_url": "imaps://a.test:99999"}, "malformed"),
        ({"email_url": "https://mail.test"}, "URLs that start with"),
        ({"email_url": "imaps://a.test graph://b.test"}, "takes no password"),
        ({"email_url": "imaps://a.test smtp://a.test graph://b.test"}, "both an SMTP server and Graph"),
        ({"email_url": "imaps://a.test?auth=none"}, "only options"),
        ({"email_url": "imaps://a.test smtp://a.test?auth=hunter2"}, "only options"),
        ({"email_smtp_token": ":hunter2"}, "or a login alone"),
        ({"email_smtp_token": "ada:hunter2\r\nQUIT"}, "line break"),
        ({"email_auth": "hunter2"}, "email_auth must be"),
        ({"email_auth": "xoauth2", "email_expires": "2001-01-01T00:00:00Z"}, "no live OAuth2 access token"),
    ],
)
def test_a_secret_that_cannot_work_is_refused_without_repeating_it(changes, cause):
    with pytest.raises(NoSecret, match=cause) as refusal:
        parse_secret(GOOD | changes)
    assert "hunter2" not in str(refusal.value)


@given(st.lists(st.sampled_from(["imaps://", "smtp://", "[", "]", ":", "?from=", "@", "a", "é", "1", " ", "%", "."])))
def test_any_url_gives_a_secret_or_its_cause(pieces):
    try:
        secret = parse_secret(GOOD | {"email_url": "".join(pieces)})
    except NoSecret as error:
        assert "email_url" in str(error)
    else:
        assert secret.imap.host.isascii() and 0 < secret.imap.port < 65536
