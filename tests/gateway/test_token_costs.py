"""What the core tools cost a model.

The sizes are held in characters, which needs no download. With `tokenizers` 0.22 installed, and a model's name on
Hugging Face in POSTROOM_TOKENIZER, the tokens are counted too, and `-s` prints them.
"""

import json
import os

import pytest

from postroom.contract.results import GrantedMailbox, Mailboxes
from postroom.contract.scopes import Scope
from postroom.gateway import core_tools
from tests.gateway.test_mcp import over_http
from tests.gateway.test_turns import said
from tests.support.conversations import SupportDesk

SENDERS = ("ada.lovelace@partner.test", "j.mueller@stadtwerke-bonn.test", "orders@shop.test", "grace1906@mail.test")
SUBJECTS = ("Order 48213 has not arrived", "Re: Invoice for March", "Question about my account", "Lieferung am Montag")
BODY = "Hello, I ordered a desk lamp on 3 March and the tracking page has not changed since. Could you look into it? "


def check(name, text, *, tokens, characters):
    """Text of this kind stays within `tokens` if it has no more than `characters`, by the tokenizers tried."""
    assert len(text) <= characters
    if model := os.environ.get("POSTROOM_TOKENIZER"):
        from tokenizers import Tokenizer

        count = len(Tokenizer.from_pretrained(model).encode(text, add_special_tokens=False))
        print(f"\n{name}: {count} tokens, {len(text)} characters")
        assert count <= tokens


@pytest.mark.parametrize("mailboxes", [1, 2])
@pytest.mark.parametrize("feed", ["turn", "message"])
@pytest.mark.parametrize("scopes", ["read write delete", "read reply draft organize", "read send draft organize"])
def test_no_key_gets_more_than_eight_tools_or_a_long_list(scopes, feed, mailboxes):
    mailbox = GrantedMailbox.model_construct(scopes=[Scope(each) for each in scopes.split()])
    grant = Mailboxes(tenant="acme", agent="helper", mailboxes=[mailbox] * mailboxes, feed=[feed])
    tools = [
        each.model_dump(by_alias=True, exclude_none=True) for each in core_tools.tools_for(grant, with_receipts=True)
    ]
    assert 6 < len(tools) <= 8
    check(f"The tool list ({scopes}; {feed}; {mailboxes})", json.dumps(tools), tokens=1200, characters=3400)


async def test_listings_and_a_short_mail_stay_small(stack, make_tenant):
    desk = await SupportDesk.for_agent(make_tenant, {"mailboxes": {"support": ["read"]}})
    short = await desk.announced(desk.write("Where is my order now?", sender=SENDERS[0], subject="My order"))
    for number in range(20):
        last = desk.write(BODY * 5, sender=SENDERS[number % 4], subject=SUBJECTS[number // 5])
    await desk.announced(last)
    async with over_http(stack, desk.tenant.key(), tools="core") as client:
        for tool in ("search", "list_threads"):
            listing = await said(client, tool)
            assert listing.count("| Hello, I ordered a desk lamp") + listing.count("| Where is my order now?") == 20
            check(f"Twenty mails by {tool}", listing, tokens=1500, characters=3300)
        mail = await said(client, "get_thread", thread_id=short.thread_id)
    assert "Where is my order now?" in mail
    check("A five-word mail", mail, tokens=100, characters=250)
