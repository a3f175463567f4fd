"""Give the released fleet one of everything that it can store, and note what it then says of each."""

import base64
import smtplib

import yaml

from tests.support.agents import Agent, Json
from tests.support.outbox import reaches
from tests.support.waiting import eventually

PARTNER = "ada@partner.test"
FLEET = {
    "tenants": {
        "acme": {
            "mailboxes": {
                "support": {"address": "support@acme.test", "name": "Acme Support", "send_to": ["partner.test"]},
                "sales": {"address": "sales@acme.test", "send_to": ["partner.test"], "approval": ["send"]},
                "billing": {"address": "billing@acme.test", "send_to": ["partner.test"]},
                "desk": {"address": "desk@acme.test", "send_to": ["partner.test"]},
            },
            "agents": {
                "helper": {"mailboxes": {"support": ["read", "write"]}},
                "away": {"mailboxes": {"support": ["read"]}},
                "failing": {"mailboxes": {"support": ["read"]}},
                "seller": {"mailboxes": {"sales": ["read", "write"]}},
                "biller": {"mailboxes": {"billing": ["read", "write"]}},
                "clerk": {"mailboxes": {"desk": ["read", "write"]}},
            },
        }
    }
}
DATE = "Date: Mon, 3 Mar 2025 09:00:00 +0000"
MAILS = {
    "answered": [DATE, "Message-ID: <1@partner.test>", "Subject: Opening hours"],
    "claimed": [DATE, "Message-ID: <2@partner.test>", "Subject: =?utf-8?q?Gr=C3=BC=C3=9Fe?=  aus\r\n Wien"],
    "in a thread": [DATE, "Message-ID: <3@partner.test>", "References: <1@partner.test>", "Subject: Re: Opening hours"],
    "deep in it": [
        DATE,
        "Message-ID: <4@partner.test>",
        "In-Reply-To: <3@partner.test>",
        "References: <1@partner.test> <3@partner.test>",
        "Subject: Re: Opening hours",
    ],
    "answered form": [DATE, "Subject: Contact form"],
    "bare": [],
    "8-bit": [DATE, "Message-ID: <5@partner.test>", "Subject: Caf\xe9"],
}
"""Header fields. The order gives the UIDs, from 1."""
UID = {name: uid for uid, name in enumerate(MAILS, 1)}
SENT = {"to": [PARTNER], "subject": "Sent before", "body": "Hello.", "idempotency_key": "first"}
PRICES = b"gear,3\n"


async def fill(released, folder):
    """Run the released fleet in `folder`, and stop it again. Gives its answers."""
    fleet_file = released.folder / "fleet.yaml"
    fleet_file.write_text(yaml.safe_dump(FLEET))
    async with released.dev(folder, fleet_file) as dev:
        keys = {"admin": dev.admin_key} | {name.partition(".")[2]: key for name, key in dev["keys"].items()}
        agents = Json({name: await Agent.connect(dev.nats_url, key) for name, key in keys.items()})
        try:
            with smtplib.LMTP(dev.mail.host, dev.mail.lmtp_port) as lmtp:
                for name, fields in MAILS.items():
                    raw = "\r\n".join([f"From: {PARTNER}", *fields, "", f"This is the mail called {name}.", ""])
                    lmtp.sendmail(PARTNER, "support@acme.test", raw.encode("latin-1"))
            before = Json(await _fill_feeds(agents) | await _fill_outbox(agents) | await _fill_keys(agents.admin))
            before["audit"] = (await agents.admin.call("audit", after=0, limit=1000)).entries
            before["fleet"] = released.python("-m", "postroom", "fleet", url=dev.nats_url, api_key=dev.admin_key)
            return before
        finally:
            for agent in agents.values():
                await agent.close()


async def _claim(agent, seconds):
    return (await eventually(lambda: _events(agent, seconds)))[0]


async def _events(agent, seconds):
    return (await agent.call("next", wait=5, claim=seconds)).events


async def _fill_feeds(agents):
    claims = [await _claim(agents.helper, 3600) for _ in MAILS]
    open_claim = claims[UID["claimed"] - 1]
    await agents.helper.call("ack", receipts=[each.receipt for each in claims if each is not open_claim])

    while (failed := await _claim(agents.failing, 60)).attempt < 5 or failed.event.id != open_claim.event.id:
        action = "release" if failed.event.id == open_claim.event.id else "ack"
        await agents.failing.call(action, receipts=[failed.receipt])
    await agents.failing.call("release", receipts=[failed.receipt], reason="It cannot be parsed.")
    return {"events": [each.event for each in claims], "claim": open_claim}


async def _fill_outbox(agents):
    helper, seller = agents.helper, agents.seller
    await agents.admin.call("pause", target="acme.billing", reason="Upgrade")
    upload = await seller.call("upload", filename="prices.csv", data=base64.b64encode(PRICES).decode())
    attachments = [{"upload": upload.id}]
    lost = {"to": ["data-lost@partner.test"], "subject": "Uncertain", "body": "Hello."}
    outgoing = {
        "sent": await helper.call("send", **SENT),
        "uncertain": await helper.call("send", **lost),
        "held": await seller.call("send", to=[PARTNER], subject="Held", body="Our prices.", attachments=attachments),
        "queued": await agents.biller.call("send", to=[PARTNER], subject="Queued", body="Your invoice."),
    }
    outgoing = {state: await reaches(agents.admin, each, state) for state, each in outgoing.items()}
    replies = {}
    for name in ("answered", "answered form"):
        replies[name] = await reaches(helper, await helper.call("reply", uid=UID[name], body="Thank you."), "sent")
    await helper.refusal("send", to=["mallory@stranger.test"], subject="Refused", body="Hello.")
    preview = await agents.admin.call("preview", id=outgoing["held"].id)
    return {"outgoing": outgoing, "replies": replies, "preview": preview}


async def _fill_keys(admin):
    revoked = await admin.call("key_create", agent="acme.helper", label="Revoked")
    await admin.call("key_revoke", id=revoked.id)
    operator = await admin.call("key_create", agent="system.grace", label="On call")
    return {
        "revoked_key": revoked.key,
        "operator_key": operator.key,
        "key_list": (await admin.call("key_list"))["keys"],
    }
