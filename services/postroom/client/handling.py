"""The mail or turn that is being handled, and the idempotency keys that follow from it.

A key depends on that event, the action, the recipients, and how many other mails this try has sent them. The wording
is no part of it. So an agent that dies after sending, and gets the event again, sends nothing more.
"""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from pydantic import PrivateAttr, ValidationError

from postroom.client.settings import ClientSettings
from postroom.contract.addresses import comparable, parse_recipients
from postroom.contract.errors import Invalid
from postroom.contract.ids import digest
from postroom.contract.message import Message
from postroom.contract.requests import Reply, Submission
from postroom.contract.turns import Turn
from postroom.contract.wire import Model

VARIABLE = "POSTROOM_HANDLING"
"""How `postroom watch` tells a handler script's own calls which mail they are made for."""


class Handling(Model):
    mailbox: str
    identity: str
    """The same whenever this mail or event comes again, even from another folder or under another UID."""
    folder: str | None = None
    uid: int | None = None
    uidvalidity: int | None = None
    thread_id: str | None = None
    """Only a turn has it, like `latest` and `mails`. `folder` and `uid` are then those of its newest mail."""
    latest: str | None = None
    mails: tuple[tuple[str | None, int | None], ...] = ()
    scratch: Path | None = None
    """A folder for this try of a handler script, whose commands are separate processes. It stands in for `_used`."""
    _used: dict[str, str] = PrivateAttr(default_factory=dict)
    """The keys that this try has used, each with a digest of its mail."""

    @classmethod
    def of(cls, mailbox: str, message: Message) -> Self:
        # Without a Message-ID, two alerts of the same second can share a fingerprint.
        identity = digest(mailbox, message.fingerprint, "" if message.message_id else message.markdown)
        return cls(
            mailbox=mailbox, identity=identity, folder=message.folder, uid=message.uid, uidvalidity=message.uidvalidity
        )

    @classmethod
    def of_turn(cls, mailbox: str, event_id: str, turn: Turn) -> Self:
        newest = turn.messages[-1].model_dump(include={"folder", "uid", "uidvalidity"}) if turn.messages else {}
        mails = tuple((mail.folder, mail.uid) for mail in turn.messages)
        return cls(
            mailbox=mailbox, identity=event_id, thread_id=turn.thread_id, latest=turn.latest, mails=mails, **newest
        )

    @classmethod
    def inherited(cls, settings: ClientSettings) -> Self | None:
        try:
            return cls.model_validate_json(text) if (text := settings.variables.get(VARIABLE)) else None
        except ValidationError:
            raise Invalid(f"{VARIABLE} is not what `postroom watch` set. Unset it.") from None

    def answers_its_turn(self, request: Model) -> bool:
        if not (self.thread_id and isinstance(request, Reply) and request.mailbox in (None, self.mailbox)):
            return False
        return request.thread_id == self.thread_id or (request.folder, request.uid) in self.mails

    def key(self, action: str, request: Submission, draft: Message | None = None) -> str:
        """A `draft` counts by its recipients, since writing it again gives it another UID."""
        named = [text for field in ("to", "cc", "bcc") for text in getattr(request, field, ())]
        addresses = [each.address for text in named for each in parse_recipients(text)]
        if draft:
            addresses = [*draft.to, *draft.cc, draft.headers.get("bcc", "")]
        recipients = {comparable(address) or address for address in addresses}
        mailbox = request.mailbox or self.mailbox
        source = (mailbox, getattr(request, "folder", None), getattr(request, "uid", None))
        if thread_id := getattr(request, "thread_id", None):
            source = (mailbox, thread_id, None)
        own = [(self.mailbox, self.folder, self.uid), (self.mailbox, self.thread_id, None)]
        is_own = draft is not None or source in own
        again = getattr(request, "again", False)
        return "auto-" + digest(self.identity, action, mailbox, "" if is_own else source, again, *sorted(recipients))

    @contextlib.contextmanager
    def reserve(self, key: str, content: str) -> Iterator[str]:
        """`key`, or a numbered one if this try has used it for other content. A failed send frees what it took."""
        for number in itertools.count(1):
            numbered = key if number == 1 else f"{key}-{number}"
            if (earlier := self._take(numbered, content)) in (None, content):
                break
        try:
            yield numbered
        except BaseException:
            if earlier is None and self._used.pop(numbered, None) is None and self.scratch:
                (self.scratch / numbered).unlink(missing_ok=True)
            raise

    def _take(self, key: str, content: str) -> str | None:
        """The content for which the key was used before. If there is none, it is now used for this."""
        if self.scratch:
            try:
                (self.scratch / key).symlink_to(content)  # One atomic step creates the name with its value.
                return None
            except FileExistsError:
                return str((self.scratch / key).readlink())
            except OSError:  # The script has passed its variables on to a container or another machine.
                pass
        earlier = self._used.get(key)
        self._used.setdefault(key, content)
        return earlier
