"""Courier and Cyrus, as the tests start them."""

import pytest
from imapclient.exceptions import IMAPClientError, LoginError


@pytest.fixture(params=["courier", "cyrus", "cyrus_classic"])
def server(request):
    return request.getfixturevalue(request.param)


def test_any_address_has_a_mailbox_with_the_usual_folders(server):
    sent = server.deliver("grace@folders.test", subject="Hello")
    assert [mail["Message-ID"] for mail in server.messages("grace@folders.test")] == [sent.message_id]
    with server.imap("grace@folders.test") as client:
        assert {"INBOX", f"{server.prefix}Sent", f"{server.prefix}Drafts"} <= {row[2] for row in client.list_folders()}


def test_a_full_mailbox_takes_no_more(server):
    server.set_quota("grace@full.test", 1)
    with server.imap("grace@full.test") as client, pytest.raises(IMAPClientError, match=r"(?i)quota"):
        client.append("INBOX", b"Subject: large\r\n\r\n" + b"many words\r\n" * 500)


def test_cyrus_says_generic_failure_while_its_password_store_is_down(cyrus):
    with cyrus.password_store_down(), pytest.raises(LoginError, match="generic failure"):
        cyrus.imap("grace@outage.test")
    cyrus.imap("grace@outage.test").logout()


async def test_a_tenant_on_another_server_is_watched(server, make_tenant):
    tenant = await make_tenant(mail=server)
    agent = await tenant.connect()
    sent = tenant.deliver()
    assert (await agent.next_message()).message_id == sent.message_id
