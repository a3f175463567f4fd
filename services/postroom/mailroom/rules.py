"""The rules file. A mistake in it is refused when it is read, with its line and its cause."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, field_validator, model_validator

from postroom.client.settings import read_bytes
from postroom.contract.addresses import AddressList, normal_domain
from postroom.contract.fleet import Folder, Listed, Words
from postroom.contract.message import Machine
from postroom.contract.requests import Flag
from postroom.contract.wire import Input
from postroom.contract.yaml_file import parse_yaml
from postroom.mailroom.patterns import Pattern

T = TypeVar("T")

_MAX_FILE_BYTES = 4 * 1024 * 1024
_TRASH = ("trash", "deleted items", "deleted messages", "bin")
_YES_OR_NO = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _switch(if_true: object, if_false: object) -> BeforeValidator:
    """Let `true` and `false` stand for the two usual values of a list."""

    def expand(value: object) -> object:
        is_on = _YES_OR_NO.get(str(value).strip().lower())
        return value if is_on is None else if_true if is_on else if_false

    return BeforeValidator(expand)


def _not_trash(folder: str) -> str:
    if folder.lower().replace(".", "/").rpartition("/")[2] in _TRASH:
        raise ValueError("the mailroom never deletes, so it moves nothing to the trash")
    return folder


def _not_deleted(flag: str) -> str:
    if flag.lower() == "\\deleted":
        raise ValueError("the mailroom never deletes")
    return flag


def _header_name(name: str) -> str:
    name = name.strip().removesuffix(":").lower()
    if not name or not all("!" <= char <= "~" and char != ":" for char in name):
        raise ValueError("not the name of a header")
    return name


Several = Annotated[tuple[T, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]
"""A list, or its only item."""
Name = Annotated[str, BeforeValidator(lambda v: " ".join(v.split()) if isinstance(v, str) else v), Field(min_length=1)]
Domain = Annotated[str, AfterValidator(lambda text: normal_domain(text.strip().removeprefix("*").lstrip("@.")))]
HeaderName = Annotated[str, AfterValidator(_header_name)]
Destination = Annotated[Folder, AfterValidator(_not_trash)]


class Conditions(Input):
    """All that are given must hold. Within one, any entry may match."""

    sender: AddressList = ()
    """Every From address fits an address, a domain, `*.domain` or `*`, as in the fleet file."""
    domain: Listed[Domain] = ()
    """Every From address is in this domain, or below it."""
    recipient: AddressList = ()
    """An address in To, Cc, Delivered-To or X-Original-To fits."""
    subject: Several[Pattern] = ()
    """The pattern is found in the subject."""
    header: dict[HeaderName, Annotated[Several[Pattern], Field(min_length=1)]] = Field({})
    """The pattern is found in each named header. `"*"` asks only that the header is there."""
    machine: Annotated[Words[Machine | Literal["any", "none"]], _switch("any", "none")] = ()
    """`true`, `false`, or the kinds of machine mail."""
    attachments: Annotated[Several[Pattern] | None, _switch("*", ())] = None
    """`true`, `false`, or a pattern that covers a file name or media type. Pictures in the text do not count."""
    authenticated: bool | None = None
    """The mail has, or lacks, an aligned pass. Without this condition, From can be forged."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        # An empty condition would hold for every mail, which is never what an unfinished line means.
        if empty := [name for name in self.model_fields_set if getattr(self, name) == getattr(_ANYTHING, name)]:
            raise ValueError(f"{min(empty)} is empty")
        if not self.model_fields_set:
            raise ValueError('it names no condition. For every mail, write sender: "*"')
        return self


_ANYTHING = Conditions.model_construct()


class Actions(Input):
    move: Destination | None = None
    """A missing folder is created. `/` marks a subfolder on any server. `Junk` and `Archive` mean the server's own."""
    flag: Annotated[Listed[Annotated[Flag, AfterValidator(_not_deleted)]], _switch("\\Flagged", ())] = ()
    """`true` for a star, or a list of keywords."""
    mark_read: bool = False
    """Mark the mail as read."""
    archive: bool = False
    """Write the mail to the archive on disk."""
    keep: bool = False
    """Leave it in the inbox, or pass it on. So does any rule without `move`."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.keep and self.move:
            raise ValueError("keep and move contradict each other")
        if not (self.move or self.flag or self.mark_read or self.archive or self.keep):
            raise ValueError("it does nothing. Give move, flag, mark_read, archive or keep")
        return self


class Rule(Actions):
    name: Name
    when: Several[Conditions] = Field(min_length=1)
    """The rule matches if any one of these holds."""


class Label(Actions):
    means: Name
    """What the model is told about it."""


class ModelSettings(Input):
    url: HttpUrl
    """The base of an OpenAI-compatible API, such as http://127.0.0.1:11434/v1."""
    name: Name
    labels: dict[Name, Label] = Field({})
    """Without any, the model serves only the digest."""
    timeout: float = Field(60, gt=0, le=3600)
    """Seconds for one mail, with all its attachments."""
    characters: int = Field(8000, ge=100, le=200_000)
    """How much of the body, and of each attachment, the model is shown."""
    read_attachments: bool = True
    """Whether the model may read the mail's attachments, three at most. Turn it off if it cannot call tools."""
    constrain: bool = False
    """Have the server hold the answer to the labels, by a JSON schema. Small models need it."""
    temperature: float | None = Field(0, ge=0, le=2)
    """Set it to `null` for a model that refuses the setting."""
    on_failure: Literal["stay", "pass_on"] = "stay"
    """`pass_on` also sends unlabelled mail to `pass_to`, so that the next agent does not depend on the model."""

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password:
            raise ValueError("put the key in POSTROOM_MODEL_KEY, not in the address")
        return url

    @field_validator("labels")
    @classmethod
    def _are_distinct(cls, labels: dict[str, Label]) -> dict[str, Label]:
        if len({name.casefold() for name in labels}) < len(labels):
            raise ValueError("two labels differ only in letter case")
        return labels


class Rules(Input):
    folders: Listed[Folder] = Field(("INBOX",), min_length=1)
    """The folders whose mail is sorted."""
    rules: Annotated[tuple[Rule, ...], BeforeValidator(lambda value: () if value is None else value)] = ()
    """The first rule that matches decides."""
    shipped_rules: bool = False
    """Whether the shipped rules follow these."""
    pass_to: Destination | None = None
    """Where kept mail goes on to, if it arrived unread. `run` creates the folder."""
    model: ModelSettings | None = None
    """A model that labels the mail that no rule matches."""
    interests: Several[Name] = ()
    """`digest` asks the model which of these each mail serves, and puts such mail first, with an excerpt."""

    @model_validator(mode="after")
    def _ends(self) -> Self:
        labels = self.model.labels if self.model else {}
        targets = {f"rules.{number}.move": rule.move for number, rule in enumerate(self.rules)}
        targets |= {f"model.labels.{name}.move": label.move for name, label in labels.items()}
        for place, folder in (targets | {"pass_to": self.pass_to}).items():
            if folder and self.sorts(folder):
                raise ValueError(f"{place} is {folder}, which is being sorted, so mail would go round in a circle")
        return self

    def sorts(self, folder: str | None) -> bool:
        return (folder or "").casefold() in map(str.casefold, self.folders)


def shipped_text() -> str:
    return files(__package__).joinpath("shipped.yaml").read_text(encoding="utf-8")


def load_rules(path: Path | None) -> Rules:
    """The file's rules, or the shipped ones. Raises `Invalid`."""
    shipped = parse_yaml(Rules, shipped_text().encode(), "the shipped rules")
    if path is None:
        return shipped
    own = parse_yaml(Rules, read_bytes(path, _MAX_FILE_BYTES), str(path))
    added = [rule for rule in shipped.rules if own.shipped_rules and not own.sorts(rule.move)]
    return own.model_copy(update={"rules": (*own.rules, *added)})
