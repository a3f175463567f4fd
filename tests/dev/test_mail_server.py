import json
import smtplib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
from imapclient import IMAPClient
from imapclient.exceptions import LoginError

from postroom.dev.dovecot_config import MailOptions, MailPorts
from postroom.dev.foreground import running_mail
from postroom.dev.ports import Ports

MAIL = b"Message-ID: <1@acme.test>\r\nSubject: Hi\r\n\r\nHello.\r\n"
TOKEN = "good-" + "x" * 2000


class Introspection(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        answer = json.dumps({"active": form["token"] == [TOKEN], "username": "oauth@acme.test"}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


@pytest.fixture(scope="module")
def mail(installed_servers, tmp_path_factory):
    ports = Ports({})
    folder = tmp_path_factory.mktemp("mail") / ("a long, 100% odd: path " * 8)
    with ThreadingHTTPServer(("127.0.0.1", 0), Introspection) as provider:
        threading.Thread(target=provider.serve_forever, args=(0.05,), daemon=True).start()
        options = MailOptions(introspection_url=f"http://127.0.0.1:{provider.server_port}/", max_size=100_000)
        with running_mail(folder, options, MailPorts(*(ports[name] for name in "abcde")), None) as server:
            yield server
        provider.shutdown()
    ports.release()


def smtp_session(mail, login="support@acme.test"):
    smtp = smtplib.SMTP(mail.host, mail.ports.smtp, "localhost", timeout=30)
    smtp.starttls(context=mail.tls)
    smtp.ehlo()
    if login:
        smtp.login(login, mail.password)
    return smtp


def test_any_address_has_a_mailbox_with_special_folders_and_a_quota(mail):
    sent = mail.deliver("Anybody@Anywhere.test")
    assert [each["Message-ID"] for each in mail.messages("anybody@anywhere.test")] == [sent.message_id]
    with mail.imap("anybody@anywhere.test") as imap:
        assert [imap.find_special_folder(role) for role in (rb"\Sent", rb"\Trash")] == ["Sent", "Trash"]
        assert imap.get_quota()[0].limit == 10 * 2**20


def test_an_address_cannot_name_a_path(mail):
    with mail.imap("../../escape@acme.test"):
        home = mail.maildir("../../escape@acme.test").parent
    assert home.is_dir()
    assert not list(home.parents[2].rglob("*escape*"))


def test_imap_with_starttls_and_smtp_with_tls_take_the_same_login(mail):
    with IMAPClient(mail.host, mail.ports.imap, ssl=False) as imap:
        imap.starttls(mail.tls)
        imap.login("support@acme.test", mail.password)
        assert imap.folder_exists("INBOX")
    with smtplib.SMTP_SSL(mail.host, mail.ports.smtps, "localhost", context=mail.tls) as smtp:
        assert smtp.login("support@acme.test", mail.password)[0] == 235


def test_a_changed_password_replaces_the_old_one_at_once(mail):
    for password in ("first: one", "other: one"):
        old = mail.secret("rota@acme.test")["email_token"].partition(":")[2]
        mail.set_password("rota@acme.test", password)
        with IMAPClient(mail.host, mail.ports.imaps, ssl_context=mail.tls) as imap:
            with pytest.raises(LoginError, match="AUTHENTICATIONFAILED"):
                imap.login("rota@acme.test", old)
            imap.login("rota@acme.test", password)
        with smtp_session(mail, None) as smtp:
            with pytest.raises(smtplib.SMTPAuthenticationError):
                smtp.login("rota@acme.test", old)
            assert smtp.login("rota@acme.test", password)[0] == 235


@pytest.mark.parametrize(
    ("mechanism", "imap_login", "response"),
    [
        ("XOAUTH2", "oauth2_login", "user=oauth@acme.test\1auth=Bearer {}\1\1"),
        ("OAUTHBEARER", "oauthbearer_login", "n,a=oauth@acme.test,\1auth=Bearer {}\1\1"),
    ],
)
def test_only_an_active_access_token_logs_in(mail, mechanism, imap_login, response):
    with IMAPClient(mail.host, mail.ports.imaps, ssl_context=mail.tls) as imap:
        getattr(imap, imap_login)("oauth@acme.test", TOKEN)
        assert imap.folder_exists("INBOX")
    with smtp_session(mail, None) as smtp:
        with pytest.raises(smtplib.SMTPAuthenticationError):
            smtp.auth(mechanism, lambda challenge=None: "" if challenge else response.format("expired"))
        assert smtp.auth(mechanism, lambda: response.format(TOKEN))[0] == 235


def test_smtp_takes_no_mail_without_tls_and_a_login_or_past_its_size(mail):
    with smtplib.SMTP(mail.host, mail.ports.smtp, "localhost") as plain:
        plain.ehlo()
        assert plain.mail("support@acme.test")[0] == 530
    with smtp_session(mail, None) as smtp:
        assert smtp.mail("support@acme.test")[0] == 530
    with smtp_session(mail) as smtp:
        assert smtp.mail("support@acme.test", ["SIZE=100001"])[0] == 552


def test_mail_for_an_international_address_is_delivered_and_its_envelope_kept(mail):
    with smtp_session(mail) as smtp:
        smtp.sendmail("support@acme.test", ["zoë@bücher.test"], MAIL, ["SMTPUTF8"])
    assert len(mail.messages("zoë@bücher.test")) == 1
    envelope = mail.submissions()[-1]
    assert (envelope["recipients"], envelope["message_id"]) == (["zoë@bücher.test"], "<1@acme.test>")


@pytest.mark.parametrize(
    ("local_part", "failure", "copies"),
    [
        ("rcpt-450", smtplib.SMTPRecipientsRefused, 0),
        ("data-554", smtplib.SMTPDataError, 0),
        ("data-drop", smtplib.SMTPServerDisconnected, 0),
        ("data-lost", smtplib.SMTPServerDisconnected, 1),
    ],
)
def test_an_address_asks_for_a_failure_a_number_of_times(mail, local_part, failure, copies):
    address = f"{local_part}-x1.ada@partner.test"
    with pytest.raises(failure), smtp_session(mail) as smtp:
        smtp.sendmail("support@acme.test", [address], MAIL)
    assert len(mail.messages(address)) == copies
    with smtp_session(mail) as smtp:
        smtp.sendmail("support@acme.test", [address], MAIL)
    assert len(mail.messages(address)) == copies + 1


def test_an_address_asks_for_its_mail_to_be_accepted_and_discarded(mail):
    with smtp_session(mail) as smtp:
        smtp.sendmail("support@acme.test", ["data-discard@partner.test"], MAIL)
    assert mail.submissions()[-1]["recipients"] == ["data-discard@partner.test"]
    assert mail.messages("data-discard@partner.test") == []


def test_an_address_asks_for_the_connection_to_close_after_the_mail_is_accepted(mail):
    smtp = smtp_session(mail)
    assert smtp.sendmail("support@acme.test", ["quit-drop@partner.test"], MAIL) == {}
    with pytest.raises(smtplib.SMTPServerDisconnected):
        smtp.quit()
