"""What people type on the command line: the options that commands share, UID sets, durations and times."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from postroom.client.handling import Handling
from postroom.client.options import THREAD_ID_LENGTH, Place
from postroom.client.settings import ClientSettings
from postroom.contract.errors import Invalid, TooLarge

MAX_UID_SET = 100_000
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_AMOUNT = r"(\d{1,9}(?:\.\d{1,6})?) ?(seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h|days?|d|weeks?|w)(?![a-z])"

Uid = Annotated[int, typer.Argument(min=1, max=2**32 - 1, show_default=False, help="The mail's UID.")]
Uids = Annotated[list[str], typer.Argument(metavar="UIDS", show_default=False, help="A UID, or a set: 1,3,5-10.")]
MailOrThread = Annotated[
    str | None, typer.Argument(metavar="[UID|THREAD]", help="A mail's UID, or a thread's id. By default, the turn's.")
]
Target = Annotated[str, typer.Argument(show_default=False, help="A tenant, or <tenant>.<mailbox>.")]
AnyTarget = Annotated[str | None, typer.Argument(help="A tenant, or <tenant>.<mailbox>. By default, all.")]
AgentName = Annotated[str, typer.Argument(show_default=False, help="<tenant>.<agent>")]
IfRevision = Annotated[
    int | None, typer.Option(min=0, help="Change nothing if anyone has changed the tenant after this revision.")
]
Compact = Annotated[bool, typer.Option("--compact", help="Only what a model needs: no headers, and short links.")]
Reason = Annotated[str | None, typer.Option(help="Why, for the record.")]


@dataclass(frozen=True)
class InMailbox:
    mailbox: Annotated[
        str | None, typer.Option("--mailbox", "-m", help="The mailbox's id, if the agent has several.")
    ] = None
    server: Annotated[
        str | None, typer.Option(help="Another name for --mailbox. Given both, --mailbox names the folder.")
    ] = None

    @property
    def name(self) -> str | None:
        given = self.server or self.mailbox
        return given.strip().lower() if given else None


@dataclass(frozen=True)
class InFolder(InMailbox):
    folder: Annotated[
        str | None, typer.Option("--folder", "-f", help="By default INBOX, or in a handler script its mail's folder.")
    ] = None

    @property
    def folder_name(self) -> str | None:
        if not (self.server and self.mailbox):
            return self.folder
        if self.folder:
            raise Invalid("With --server, --mailbox names the folder. Leave out --folder or --mailbox.")
        return self.mailbox


@dataclass(frozen=True)
class AtUid(InFolder):
    uidvalidity: Annotated[
        int | None, typer.Option(help="Refuse if the folder was renumbered since this was listed.")
    ] = None

    @property
    def place(self) -> Place:
        return {"folder": self.folder_name, "uidvalidity": self.uidvalidity}


def mail_or_thread(text: str | None) -> int | str:
    if text is None:
        if (handling := Handling.inherited(ClientSettings.load())) and handling.thread_id:
            return handling.thread_id
        raise Invalid("Name the mail or thread. Only a turn's handler script can leave it out.")
    if len(text := text.strip()) == THREAD_ID_LENGTH:
        return text
    if not re.fullmatch("[0-9]{1,10}", text) or not int(text):
        raise Invalid(f"{text[:40]!r} is neither a UID nor a thread's id, which `postroom threads` shows.")
    return int(text)


def uid_set(words: Sequence[str]) -> list[int]:
    """The UIDs of `1,3,5-10`, in order. As in IMAP, a range may have a colon and may run backwards."""
    uids: set[int] = set()
    for item in re.sub(r" ?[-:–] ?", "-", " ".join(" ".join(words).split())).replace(",", " ").split() or [""]:
        found = re.fullmatch(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", item)
        first, last = sorted((int(found[1]), int(found[2] or found[1]))) if found else (0, 0)
        if first < 1 or last >= 2**32:
            raise Invalid(f"{item[:40]!r} is not a UID or a range of UIDs. Write them like 1,3,5-10.")
        uids.update(range(first, min(last, first + MAX_UID_SET) + 1))
        if len(uids) > MAX_UID_SET:
            raise TooLarge(f"A UID set holds at most {MAX_UID_SET:,} UIDs. Name a smaller range.")
    return sorted(uids)


def uid_ranges(uids: Sequence[int]) -> str:
    """The shortest way to write these UIDs, which are in order."""
    runs: list[list[int]] = []
    for uid in uids:
        if runs and runs[-1][1] == uid - 1:
            runs[-1][1] = uid
        else:
            runs.append([uid, uid])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def comma_list(values: Sequence[str] | None) -> list[str]:
    """The words of an option that may be repeated, or given once with commas."""
    return [word for value in values or () for word in value.replace(",", " ").split()]


def _seconds(text: str) -> float | None:
    if not re.fullmatch(rf"(?:{_AMOUNT} ?){{1,5}}", text := " ".join(text.lower().split())):
        return None
    return sum(float(amount) * _UNITS[unit[0]] for amount, unit in re.findall(_AMOUNT, text))


def duration(text: str, option: str) -> float:
    """Seconds, from `90`, `30s`, `5m` or `1h30m`."""
    if not (seconds := _seconds(text) or _seconds(f"{text}s")):
        raise Invalid(f"{option}: {text[:40]!r} is not a duration above zero, such as 30s, 5m or 2h.")
    return seconds


def moment(text: str, option: str, *, ahead: bool = False, local: bool = False) -> datetime:
    """An ISO date or time, or a duration before now (with `ahead`, after it). With no zone it is UTC, or `local`."""
    try:
        if (seconds := _seconds(text)) is not None:
            return datetime.now(UTC) + timedelta(seconds=seconds if ahead else -seconds)
        time = datetime.fromisoformat(text.strip().upper())
        return time.astimezone(UTC) if local else time.replace(tzinfo=time.tzinfo or UTC)
    except (ValueError, OverflowError):
        example = "2030-01-31, 2030-01-31T09:00+01:00, 12h or 7d"
        raise Invalid(f"{option} takes a date, a time or a duration, such as {example}, not {text[:40]!r}.") from None


def starting_point(text: str) -> datetime | None:
    """A new mailbox's `since`. Servers keep whole seconds, so mail of this very second still counts."""
    if (word := text.strip().lower()) == "all":
        return None
    return (datetime.now(UTC) if word == "now" else moment(text, "--since")).replace(microsecond=0)


def flag_names(values: Sequence[str] | None) -> list[str]:
    """IMAP's own flags may be written as plain words, which need no quoting in a shell."""
    system = {name.lower(): f"\\{name}" for name in ("Seen", "Answered", "Flagged", "Deleted", "Draft")}
    return [system.get(word.lstrip("\\").lower(), word) for word in comma_list(values)]
