import pytest

from postroom.cli import exits
from postroom.cli.main import run
from postroom.client import Invalid
from postroom.mailroom.matching import first_match
from postroom.mailroom.rules import load_rules, shipped_text
from tests.support.mail_parts import file_part, mail, multipart, part, read

INVOICE = read(
    mail(
        "To: Billing <billing@acme.test>",
        "Delivered-To: support@acme.test",
        "Subject: Ihre Rechnung (Nr. 42) für März",
        "X-Priority: 1",
        sender="Ada <Ada@mail.bücher.test>",
        content=multipart(
            "mixed",
            part("image/png; name=logo.png", "x", "Content-ID: <logo>"),
            file_part("application/pdf", b"x", "Bill.PDF"),
        ),
    )
)


def one_rule(when="{sender: '*'}", then="keep: true"):
    return f"rules:\n  - name: mine\n    when: {when}\n    {then}\n"


@pytest.mark.parametrize(
    ("when", "matches"),
    [
        ("{sender: ada@mail.xn--bcher-kva.test}", True),
        ("{sender: 'bo@a.test, *.BÜCHER.test'}", True),
        ("{sender: bücher.test}", False),
        ("{domain: '@Bücher.test '}", True),
        ("{domain: cher.test}", False),
        ("{recipient: billing@acme.test}", True),
        ("{recipient: support@acme.test}", True),
        ("{recipient: sales@acme.test}", False),
        ("{subject: 'rechnung  (nr. 42) FÜR'}", True),
        ("{subject: 'fu\u0308r'}", True),
        ("{subject: [offer, 'ihre * märz']}", True),
        ("{subject: 'Nr.. 42'}", False),
        (r"{subject: '/nr\. \d+/'}", True),
        ("{subject: '/^rechnung/'}", False),
        ("{header: {'X-PRIORITY:': 1}}", True),
        ("{header: {X-Priority: 1, List-Id: '*'}}", False),
        ("{machine: false}", True),
        ("{machine: Yes}", False),
        ("{machine: [List, none]}", True),
        ("{attachments: true}", True),
        ("{attachments: false}", False),
        ("{attachments: '*.pdf'}", True),
        ("{attachments: application/pdf}", True),
        ("{attachments: [bill, 'image/*']}", False),
        ("{authenticated: true}", False),
        ("{subject: rechnung, domain: other.test}", False),
        ("[{domain: other.test}, {subject: rechnung}]", True),
    ],
)
def test_a_rule_matches_when_all_its_conditions_hold(rules, when, matches):
    assert bool(first_match(rules(one_rule(when)).rules, INVOICE)) is matches


def test_a_trusted_sender_named_beside_a_strangers_does_not_match(rules):
    both = read(mail(sender="boss@acme.test, eve@evil.test"))
    assert first_match(rules(one_rule("[{sender: boss@acme.test}, {domain: acme.test}]")).rules, both) is None


def test_the_first_rule_wins_and_the_shipped_ones_can_follow(rules):
    ordered = rules(one_rule("{domain: partner.test}") + "shipped_rules: true").rules
    assert first_match(ordered, read(mail("List-Id: <a.test>"))).name == "mine"
    assert first_match(ordered, read(mail("List-Id: <a.test>", sender="a@a.test"))).name == "newsletters"


@pytest.mark.parametrize("pattern", ["/(a+)+$/", "/^(a|aa)*$/", "*a" * 40 + "*b"])
def test_a_pattern_that_would_backtrack_for_ever_ends(rules, pattern):
    hostile = read(mail(f"Subject: {'a' * 1999}!", f"X-Long: {'a' * 60_000}!"))
    when = f"[{{subject: '{pattern}'}}, {{header: {{X-Long: '{pattern}'}}}}]"
    assert first_match(rules(one_rule(when)).rules, hostile) is None


@pytest.mark.parametrize(
    ("sender", "fields", "folder"),
    [
        ("news@paper.test", ["List-Id: <daily.paper.test>"], "Newsletters"),
        ("shop@shop.test", ["List-Unsubscribe: <https://shop.test/u>"], "Newsletters"),
        ("Ada <notifications@github.com>", ["List-Id: <repo.github.com>"], "Notifications"),
        ("Ada <notifications@github.com>", [], "Notifications"),
        ("jira@acme.atlassian.net", [], "Notifications"),
        ("no-reply@accounts.google.com", [], "Notifications"),
        ("x@spam.test", ["X-Spam-Flag: YES", "List-Id: <x>"], "Junk"),
        ("x@spam.test", ["X-Spam-Status: Yes, score=9"], "Junk"),
        ("x@spam.test", ["X-MS-Exchange-Organization-SCL: 6"], "Junk"),
        ("ada@a.test", ["X-Spam-Flag: NO", "X-Spam-Status: No, tests=BAYES_00"], None),
        ("ada@a.test", ["X-MS-Exchange-Organization-SCL: -1"], None),
        ("Ada of Notifications <ada@github.com>", [], None),
        ("notifications@github.com.evil.test", [], None),
        ("mailer-daemon@google.com", [], None),
        ("no-reply@bank.test", [], None),
    ],
)
def test_the_shipped_rules_work_as_they_are(sender, fields, folder):
    rule = first_match(load_rules(None).rules, read(mail(*fields, sender=sender)))
    assert (rule and rule.move) == folder
    assert bool(rule and rule.archive) is (folder in ("Newsletters", "Notifications"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_means_the_same(rules, encoding):
    assert rules(shipped_text().replace("\n", " \r\n").encode(encoding)) == load_rules(None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one_rule("{subjct: a}"), r"yaml:3: rules.0.when\S*subjct: unknown key$"),
        (one_rule("{subject: '/(a/'}"), r"yaml:3: .*subject.*unclosed group"),
        (one_rule(r"{subject: '/(a)\1/'}"), "yaml:3: .*backreferences"),
        (one_rule("{subject: ''}"), "yaml:3: .*a pattern is empty"),
        (one_rule("{sender: }"), "yaml:3: .*sender is empty"),
        (one_rule("{}"), "yaml:3: .*names no condition"),
        (one_rule("{sender: 'a b'}"), "yaml:3: .*not an address"),
        (one_rule("{machine: robot}"), "yaml:3: .*machine.*auto_reply"),
        (one_rule(then=""), "yaml:2: .*does nothing"),
        (one_rule(then="move: A\n    keep: true"), "yaml:2: .*contradict"),
        (one_rule(then="move: '[Gmail]/Trash'"), "yaml:4: .*never deletes"),
        (one_rule(then="flag: \\Deleted"), "yaml:4: .*never deletes"),
        (one_rule(then="move: inbox"), r"rules.0.move is INBOX.*circle"),
        ("model: {url: 'localhost:11434', name: a}", "yaml:1: model.url"),
        ("model: {url: 'http://a:b@localhost', name: a}", "yaml:1: model.url: .*POSTROOM_MODEL_KEY"),
        ("rules:\n\t- name: a", "yaml:2: .*not tabs"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(rules, text, message):
    with pytest.raises(Invalid, match=message):
        rules(text)


def test_a_bad_file_stops_the_mailroom_before_it_needs_a_key_or_touches_the_disk(rules_file, tmp_path, capfd):
    code = run(["mailroom", "run", str(rules_file(one_rule(then=""))), "--archive", str(tmp_path / "archive")])
    assert code == exits.BY_ERROR[Invalid.code]
    assert "rules.yaml:2" in capfd.readouterr().err
    assert not (tmp_path / "archive").exists()
