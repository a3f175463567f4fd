"""The actions that look at or tidy a mailbox. Policy checks the grant, and the mailbox's worker does the rest."""

import contextlib
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime

from postroom.contract import requests as ask
from postroom.contract.errors import PostroomError, RateLimited, Unavailable
from postroom.contract.fleet import Agent, Mailbox
from postroom.contract.pages import fitting
from postroom.contract.results import FolderStatus, GrantedMailbox, Mailboxes, Refiled
from postroom.contract.scopes import Scope
from postroom.contract.wire import Empty
from postroom.policy.access import authorize, tenant_of
from postroom.policy.budgets import Budgets
from postroom.policy.call import Call
from postroom.policy.grants import Grant, mailboxes_of
from postroom.policy.spending import DAY, Meter, Window, new_tag
from postroom.policy.storage import StorageWatch
from postroom.policy.workers import Workers
from postroom.runtime.registry import Registry

_ENTRIES_SHOWN = 1000


@dataclass(eq=False)
class MailboxActions:
    _registry: Registry
    _workers: Workers
    _budgets: Budgets
    _storage: StorageWatch

    async def mailboxes(self, call: Call, _: Empty) -> Mailboxes:
        caller, agent = call.caller, Agent(feed=())
        if call.is_overseer:
            overseen = (each for each in self._registry.mailboxes() if call.oversees(each[0].tenant))
            found = [(str(ref), mailbox, frozenset({Scope.APPROVE})) for ref, mailbox in overseen]
        else:
            tenant = tenant_of(self._registry, caller)
            agent = tenant.agents[caller.agent]
            found = [(name, tenant.mailboxes[name], agent.scopes(name)) for name in mailboxes_of(agent, call.turn)]
        if call.turn:  # The allowlist names other people.
            found = [(name, mailbox.model_copy(update={"send_to": ()}), scopes) for name, mailbox, scopes in found]
        shown = fitting(_granted(*each) for each in sorted(found, key=lambda each: each[0]))
        is_cut = len(shown) < len(found) or any(len(mailbox.send_to) > _ENTRIES_SHOWN for _, mailbox, _ in found)
        feed = [] if call.turn else list(agent.feed)
        return Mailboxes(
            **caller._asdict(),
            mailboxes=shown,
            truncated=is_cut,
            feed=feed,
            confine=agent.confine,
            admin=call.is_admin,
            person=call.person,
        )

    async def status(self, call: Call, request: ask.InFolder) -> FolderStatus:
        status = FolderStatus.model_validate_json(await self.by_worker(call, request))
        # A turn key gets no reason, which could tell it how much other people write.
        reasons = [] if call.turn else [status.reason, *await self._storage.reasons(call.caller.tenant)]
        return status.model_copy(update={"reason": " ".join(filter(None, reasons)) or None})

    async def by_worker(self, call: Call, request: ask.InMailbox) -> bytes:
        grant = await authorize(self._registry, call, request)
        if isinstance(request, ask.SomeMail) and _may_be_announced_again(call.action.name, request, grant.mailbox):
            return await self._refile(call, grant, request)
        return await self._workers.raw(grant, call.action, request)

    async def _refile(self, call: Call, grant: Grant, request: ask.SomeMail) -> bytes:
        """Each is a new `message` event, so moving one mail to and fro could fill the stream that all tenants share."""
        limit, tag = grant.mailbox.limits.refile_per_day, new_tag()
        meter = Meter(f"{grant.ref}.refile", len(request.all_uids), (Window("refile_per_day", DAY, limit),))
        if await self._budgets.claim([[meter]], tag, datetime.now(UTC)):
            raise RateLimited(
                f"Agents may put {limit} mails a day into this mailbox's watched folders, and this would be more. "
                "File the mail elsewhere, or ask an operator to raise limits.refile_per_day.",
                retryable=False,
            )
        try:
            result = await self._workers.raw(grant, call.action, request)
        except PostroomError as error:
            if not isinstance(error, Unavailable) or error.retryable:
                await self._correct(meter, tag, 0)
            raise
        done = Refiled.model_validate_json(result)
        await self._correct(meter, tag, len(done.uids) if _may_be_watched(done.to_folder, grant.mailbox) else 0)
        return result

    async def _correct(self, meter: Meter, tag: str, amount: int) -> None:
        """Only the worker knows which of the UIDs exist, and where `archive` leads."""
        with contextlib.suppress(Unavailable):  # The mail has moved, and the caller must hear that.
            if amount < meter.amount:
                if amount:
                    await self._budgets.claim(
                        [[meter._replace(amount=amount)]], new_tag(), datetime.now(UTC), force=True
                    )
                await self._budgets.refund([[meter]], tag)


def _may_be_announced_again(action: str, request: ask.SomeMail, mailbox: Mailbox) -> bool:
    if isinstance(request, ask.Refile):
        return _may_be_watched(request.to_folder, mailbox)
    # Only the worker knows where these lead. What leaves a watched INBOX has come from outside, or was counted.
    is_counted = request.folder == "INBOX" and "INBOX" in mailbox.watch
    return action in ("archive", "junk", "trash") and not is_counted and mailbox.watch != ("INBOX",)


def _may_be_watched(folder: str, mailbox: Mailbox) -> bool:
    """The worker also finds a folder in another case or Unicode form, and without the prefix of its namespace."""

    def last_step(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold().replace("/", ".").rpartition(".")[2].strip()

    return last_step(folder) in map(last_step, mailbox.watch)


def _granted(name: str, mailbox: Mailbox, scopes: frozenset[Scope]) -> GrantedMailbox:
    shown = {"address", "name", "aliases", "watch", "reply_to_sender", "approval"}
    send_to = list(mailbox.send_to[:_ENTRIES_SHOWN])
    return GrantedMailbox(mailbox=name, scopes=sorted(scopes), send_to=send_to, **mailbox.model_dump(include=shown))
