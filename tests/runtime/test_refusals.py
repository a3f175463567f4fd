import pytest

from postroom.runtime.server_refusals import classify


@pytest.mark.parametrize(
    ("text", "otherwise", "at_login"),
    [
        ("[AUTHENTICATIONFAILED] Invalid credentials, please try again", "final", "bad_login"),
        ("Login failed: authentication failure", "final", "bad_login"),
        ("Login failed: generic failure", "passing", "passing"),
        ("[UNAVAILABLE] Temporary authentication failure.", "passing", "passing"),
        ("[ALERT] Too many simultaneous connections. (Failure)", "passing", "passing"),
        ("Server Unavailable. 15", "passing", "passing"),
        ("Maximum concurrent IMAP connections exceeded.", "passing", "passing"),
        ("[TEMPFAIL] SELECT completed", "passing", "passing"),
        ("User is authenticated but not connected.", "passing", "passing"),
        ("Command Argument Error. 11", "final", "bad_login"),
        ("[OVERQUOTA] Too many messages", "final", "bad_login"),
        ("[OVERQUOTA] Account exceeded command or bandwidth limits.", "throttled", "throttled"),
        ("Server Unavailable. 15 Suggested Backoff Time: 300 milliseconds", "throttled", "throttled"),
    ],
)
def test_an_imap_refusal_is_classified_by_its_words(text, otherwise, at_login):
    assert (classify(text).kind, classify(text, login=True).kind) == (otherwise, at_login)


def test_an_smtp_code_outranks_the_words_beside_it():
    assert classify("Mailbox full, try again", smtp_code=552).kind == "final"
    assert classify("Greylisted", smtp_code=451).kind == "passing"
    assert [classify("No", login=True, smtp_code=code).kind for code in (454, 535)] == ["passing", "bad_login"]
