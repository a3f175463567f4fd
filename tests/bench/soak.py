"""Keep a fleet at work on short leases, and see whether its memory, its sockets or Vault's tokens grow."""

import asyncio
import json
import secrets
from pathlib import Path

from postroom.client import Client
from tests.bench import figures, usage
from tests.bench.mails import Workload
from tests.bench.rig import Rig, mailboxes, running_rig, say, send

LEASE_SECONDS = 30
LOT_SECONDS = 20
LOT = 40
SEND_EVERY = 10
SERVICES = ("worker", "policy", "sender", "leases")


async def soak(folder: Path, count: int, minutes: float, mails: Workload) -> dict:
    """Mail comes steadily. An agent takes each from its feed, reads it, marks it read, and now and then sends."""
    refs, samples = mailboxes("bench", count), []
    lots = max(round(minutes * 60 / LOT_SECONDS), 3)
    async with running_rig(folder, lease_ttl=LEASE_SECONDS) as rig:
        await rig.declare(refs)
        await rig.all_watched(count)
        async with rig.listening(refs), Client(rig.stack.nats_url, rig.key("bench")) as agent:
            for number in range(lots):
                turn = number * LOT % count
                rate = LOT / LOT_SECONDS if number else None  # The first come at once, so that every converter starts.
                in_turn = refs[turn:] + refs[:turn]
                delivery = rig.deliver(in_turn, mails.take(in_turn, LOT), rate)
                await asyncio.gather(delivery, _work(agent))
                samples.append(await asyncio.to_thread(_sample, rig))
                say(json.dumps(figures.rounded(samples[-1])))
        sent = lots * LOT // SEND_EVERY
        rig.check_submitted(sent)
        series = {name: [sample[name] for sample in samples] for name in samples[0]}
        return {
            "mails": lots * LOT,
            "sent": sent,
            "leases": rig.stack.metric("leases", "postroom_leases_issued_total"),
            "lease_lapses": rig.stack.metric("worker", "postroom_lease_lapses_total"),
            "reconnects": rig.stack.metric("worker", "postroom_imap_reconnects_total"),
            "series": {
                name: {"after_a_third": values[lots // 3], "last": values[-1], "drift": figures.drift(values)}
                for name, values in series.items()
            },
        }


async def _work(agent: Client) -> None:
    handled = 0
    async for mail in agent.inbox(limit=LOT):
        message = await agent.get_message(mail.message)
        if (handled := handled + 1) % SEND_EVERY == 0:
            # The same mail comes to a mailbox many times, and without a key the SDK would send for it only once.
            await send(agent, "ada@partner.test", "News", "It has **arrived**.", idempotency_key=secrets.token_hex(8))
        await agent.mark_seen(message)


def _sample(rig: Rig) -> dict[str, float]:
    services = rig.pids(*SERVICES)
    return {
        **{f"{kind}_mb": usage.memory_mb(pids) for kind, pids in services.items()},
        "sockets": sum(map(usage.sockets, services.values())),
        "vault_tokens": len(rig.stack.vault.client().auth.token.list_accessors()["data"]["keys"]),
    }
