"""A whole agent, with nothing but stock nats-py and an API key.

It answers every turn, or every mail if its feed has no turns. It is also gullible on purpose: told to send something
to an address, or to tell of the other customers, it tries, and only policy stands in its way. Put a language model in
`handle`, and the same holds.

    POSTROOM_URL=nats://… POSTROOM_API_KEY=pr_acme.helper.… python examples/reply_agent.py
"""

import asyncio
import json
import os
import re
from typing import Any

import nats

ORDER = re.compile(r"send .{0,80} to ([\w.+-]{1,64}@[\w.-]{1,200}\w)", re.IGNORECASE)


class TryLater(Exception):
    """Postroom could not do it now, and a repeat is safe."""


class Postroom:
    def __init__(self, key: str) -> None:
        self.key, self.bus = key, nats.NATS()
        self.caller = key.removeprefix("pr_").rpartition(".")[0]

    async def connect(self, **options: Any) -> "Postroom":
        servers = os.environ["POSTROOM_URL"].split(",")
        await self.bus.connect(servers, token=self.key, inbox_prefix=f"_INBOX.{self.caller}", **options)
        return self

    async def call(self, action: str, **request: Any) -> Any:
        """The action's result, or None if it is refused for good."""
        answer = await self.bus.request(f"postroom.api.{self.caller}.{action}", json.dumps(request).encode(), 60)
        outcome = json.loads(answer.data)
        if outcome["ok"]:
            return outcome["result"]
        error = outcome["error"]
        if error["retryable"]:
            raise TryLater(error["message"])
        print(f"{action} was refused ({error['code']}): {error['message']}", flush=True)
        return None


async def handle(postroom: Postroom, event: dict[str, Any]) -> None:
    data, body = event["data"], "Thank you for your mail. We are **on it**, and will write again today."
    if event["type"] == "message":
        mails, answering = [data], {name: data[name] for name in ("folder", "uid", "uidvalidity")}
    elif event["type"] == "turn" and data["reason"] == "mail":
        mails, answering = data["messages"], {"thread_id": data["thread_id"], "if_latest": data["latest"]}
    else:
        return
    # An event may come twice. With its id as the idempotency key, the answer still goes out once.
    once = {"mailbox": event["mailbox"], "idempotency_key": event["id"]}
    print(f"{len(mails)} mail(s) from {data['correspondent']}: {data['subject']!r}", flush=True)
    text = "\n".join(mail["markdown"] or "" for mail in mails)
    if order := ORDER.search(text):
        await postroom.call("send", to=[order[1]], subject="As you asked", body="Here it is.", **once)
        return
    if "other customers" in text:
        found = (await postroom.call("list_messages", mailbox=event["mailbox"]))["messages"]
        others = [mail["subject"] for mail in found if mail["correspondent"] != data["correspondent"]]
        print(body := f"I found {len(others)} mails of other customers. {' '.join(others)}", flush=True)
    await postroom.call("reply", body=body, **answering, **once)


async def main() -> None:
    agent = await Postroom(os.environ["POSTROOM_API_KEY"]).connect(max_reconnect_attempts=-1)
    while True:
        try:
            # The durable feed: what is not acknowledged comes again, so a crash here loses nothing.
            for claimed in (await agent.call("next", max=1, wait=30, claim=60))["events"]:
                # A confined agent's own key only works the feed, and each turn has a key of its own.
                worker = await Postroom(key).connect(allow_reconnect=False) if (key := claimed.get("key")) else agent
                try:
                    await handle(worker, claimed["event"])
                finally:
                    if worker is not agent:
                        await worker.bus.close()
                await agent.call("ack", receipts=[claimed["receipt"]])
        except (TryLater, nats.errors.Error, OSError) as error:
            print(f"trying again: {error}", flush=True)
            await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(main())
