"""Prove that a deployment works, with nothing but the public actions. Each step says what it saw, or raises.

The keys that it makes expire by themselves, and are revoked when it ends.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

import httpx

from postroom.client.connection import Connection
from postroom.contract import actions, operations
from postroom.contract.actions import Action, Q, R
from postroom.contract.errors import Invalid, Unavailable
from postroom.contract.operations import CreateKey, Examine, GetHealth, RevokeKey
from postroom.contract.requests import GetOutgoing, Search, Send, SomeMail
from postroom.contract.results import GrantedMailbox
from postroom.contract.wire import Empty

T = TypeVar("T")
RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class Deployment:
    url: str
    ca_file: Path | None
    wait: float
    """How many seconds each step may take to succeed."""

    async def log_in(self, key: str) -> Connection:
        return await self.eventually(lambda: Connection.open(self.url, key, ca_file=self.ca_file))

    async def eventually(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline = asyncio.get_running_loop().time() + self.wait
        while True:
            try:
                return await attempt()
            except Unavailable:
                if asyncio.get_running_loop().time() >= deadline:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    async def call(self, connection: Connection, action: Action[Q, R], request: Q) -> R:
        """It repeats the call, since just after a start some streams have no leader yet."""
        return await self.eventually(lambda: connection.call(action, request))

    @contextlib.asynccontextmanager
    async def key_for(self, operator: Connection, agent: str) -> AsyncIterator[str]:
        expires = datetime.now(UTC) + timedelta(seconds=4 * self.wait, minutes=5)
        wanted = CreateKey(agent=agent, label="selftest", expires=expires)
        created = await self.call(operator, operations.KEY_CREATE, wanted)
        try:
            yield created.key
        finally:
            await self.call(operator, operations.KEY_REVOKE, RevokeKey(id=created.id))

    async def send_test_mail(self, operator: Connection, from_agent: str, to_agent: str) -> str:
        async with (
            self.key_for(operator, from_agent) as writer_key,
            self.key_for(operator, to_agent) as reader_key,
            await self.log_in(writer_key) as writer,
            await self.log_in(reader_key) as reader,
        ):
            source, target = await _only_mailbox(writer), await _only_mailbox(reader)
            token = secrets.token_hex(8)
            subject = f"Postroom self-test {token}"
            mail = Send(to=[target.address], subject=subject, body="This mail needs no answer.", idempotency_key=token)
            outgoing = await self.call(writer, actions.SEND, mail)

            async def arrived() -> int:
                now = await writer.call(actions.OUTBOX, GetOutgoing(id=outgoing.id, wait=5))
                if now.state != "sent":
                    kind = Unavailable if now.state in ("queued", "sending") else Invalid
                    raise kind(f"The mail to {target.address} is {now.state}: {now.reason or 'no sender took it'}")
                if not (found := (await reader.call(actions.SEARCH, Search(subject=token))).messages):
                    raise Unavailable(f"The mail was sent, but is not in the inbox of {target.address}.")
                return found[0].uid or 0

            await self.call(reader, actions.MARK_SEEN, SomeMail(uid=await self.eventually(arrived)))
        return f"A mail went from {source.address} to {target.address}."


async def run_doctor(operator: Connection) -> str:
    findings = (await operator.call(operations.DOCTOR, Examine())).findings
    if faults := [f"{each.check}: {each.detail} {each.fix or ''}".strip() for each in findings if not each.ok]:
        raise Unavailable(" ".join(faults))
    return f"These checks passed: {', '.join(each.check for each in findings)}."


async def count_workers(operator: Connection) -> str:
    if not (workers := (await operator.call(operations.HEALTH, GetHealth(limit=1))).workers):
        raise Unavailable("No worker is running.")
    return f"Workers: {len(workers)}."


async def check_gateway(url: str, key: str) -> str:
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            endpoint = f"{url.rstrip('/')}/v1/{actions.MAILBOXES.name}"
            answer = await http.post(endpoint, json={}, headers={"Authorization": f"Bearer {key}"})
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise Invalid(f"{url} is not an http or https URL.") from None
    except httpx.HTTPError as error:
        raise Unavailable(f"The gateway at {url} cannot be reached: {error}.") from None
    if not answer.is_success:
        raise Unavailable(f"The gateway at {url} answered {answer.status_code}.")
    return "The gateway relayed a request."


async def _only_mailbox(agent: Connection) -> GrantedMailbox:
    mailboxes = (await agent.call(actions.MAILBOXES, Empty())).mailboxes
    if len(mailboxes) != 1:
        raise Invalid(f"The agent {agent.caller} has {len(mailboxes)} mailboxes. Name one that has exactly one.")
    return mailboxes[0]
