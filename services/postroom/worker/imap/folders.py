"""The folders of a login's personal namespace, and which of them is Sent, Drafts, Trash, Junk or Archive.

A name that is not in the list never reaches the server, so no spelling can lead into another user's folders.
"""

import asyncio
import copy
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from imapclient import imap_utf7

from postroom.contract.errors import Invalid
from postroom.contract.fleet import SpecialFolders
from postroom.contract.results import Role
from postroom.worker.imap.faults import Broken
from postroom.worker.imap.session import Session
from postroom.worker.imap.syntax import Response, decode_name, read_list, read_namespaces

_FEW_FOLDERS = 200
"""A longer list is not read on the event loop."""
USUAL_NAMES: dict[Role, tuple[str, ...]] = {
    "trash": (
        *("Trash", "Deleted Items", "Deleted Messages", "Deleted", "Bin", "Papierkorb", "Gelöschte Elemente"),
        *("Corbeille", "Éléments supprimés", "Papelera", "Elementos eliminados", "Cestino", "Lixeira", "Prullenbak"),
        *("Корзина", "Удаленные", "已删除", "ゴミ箱"),
    ),
    "sent": (
        *("Sent", "Sent Items", "Sent Messages", "Sent Mail", "Gesendet", "Gesendete Elemente", "Envoyés"),
        *("Éléments envoyés", "Enviados", "Elementos enviados", "Posta inviata", "Verzonden items", "Отправленные"),
        *("已发送", "送信済み"),
    ),
    "drafts": (
        *("Drafts", "Draft", "Entwürfe", "Brouillons", "Borradores", "Bozze", "Rascunhos", "Concepten", "Черновики"),
        *("草稿箱", "下書き"),
    ),
    "junk": (
        *("Junk", "Spam", "Junk Email", "Junk E-mail", "Bulk Mail", "Bulk", "Junk-E-Mail", "Courrier indésirable"),
        *("Correo no deseado", "Спам", "垃圾邮件", "迷惑メール"),
    ),
    "archive": ("Archive", "Archives", "Archiv", "Archivo", "Archivio", "Arquivo", "Archief", "Архив"),
}
"""The first of each is the name under which a missing folder is created."""


@dataclass(frozen=True, slots=True)
class Folder:
    name: str
    on_wire: bytes
    delimiter: str | None = None
    marks: frozenset[str] = frozenset()
    """Its attributes, in lower case and without the backslash."""

    @property
    def is_selectable(self) -> bool:
        return self.marks.isdisjoint({"noselect", "nonexistent"})


INBOX = Folder("INBOX", b"INBOX")


class FolderList:
    def __init__(self, listed: Sequence[Folder], personal: Iterable[str] = (), foreign: Iterable[str] = ()) -> None:
        """`personal` and `foreign` are the prefixes of the namespaces (RFC 2342)."""
        self._personal = tuple(personal) or ("",)
        self._foreign = tuple(foreign)
        self.folders = {each.name: each for each in listed if self._is_personal(each.name, each.delimiter)}
        self._shared = {_loosely(each.name) for each in listed if each.name not in self.folders}
        self._roles: tuple[SpecialFolders, dict[str, Role]] | None = None
        self._delimiter = self.folders.setdefault("INBOX", INBOX).delimiter or "/"

    def find(self, name: str) -> Folder | None:
        """By its name, or by a spelling that can mean only one: another case, or no namespace prefix."""
        if name in self.folders:
            return self.folders[name]
        spellings = {_loosely(prefix + name) for prefix in ("", *self._personal)}
        alike = [folder for folder in self.folders.values() if _loosely(folder.name) in spellings]
        return alike[0] if len(alike) == 1 else None

    def renamed(self, names: Mapping[str, str]) -> "FolderList":
        """Only the folders in `names`, each under its new name."""
        other = copy.copy(self)
        other.folders = {new: replace(self.folders[name], name=new) for name, new in names.items()}
        other._roles = None
        return other

    def why_missing(self, name: str) -> str:
        """For an operator who named a folder that `find` does not give."""
        if _loosely(name) in self._shared or self._is_foreign(name, self._delimiter, 0):
            return (
                f"The watched folder {name[:100]!r} is a shared one, and Postroom opens only a login's own folders. "
                "Add its owner as a mailbox, or have its mail delivered to a folder of this one."
            )
        return f"The watched folder {name[:100]!r} does not exist. Create it, or mend `watch`."

    def special(self, role: Role, named: SpecialFolders) -> Folder | None:
        if role == "inbox":
            return self.folders["INBOX"]
        if name := getattr(named, role):
            return self.find(name)
        return next(iter(self._candidates(role)), None)

    def roles(self, named: SpecialFolders) -> dict[str, Role]:
        if not self._roles or self._roles[0] != named:
            found = {role: self.special(role, named) for role in reversed(USUAL_NAMES)}
            self._roles = named, {folder.name: role for role, folder in found.items() if folder} | {"INBOX": "inbox"}
        return self._roles[1]

    def is_trash(self, folder: Folder, named: SpecialFolders) -> bool:
        """Whether it is, or lies in, any folder that the server or a mail program may empty."""
        bins = [each.name for each in (*self._candidates("trash"), self.special("trash", named)) if each]
        return any(folder.name == name or folder.name.startswith(name + self._delimiter) for name in bins)

    def new(self, name: str) -> Folder:
        """The folder that creating `name` would make."""
        name = unicodedata.normalize("NFC", name.strip()).removesuffix(self._delimiter)
        steps = name.replace(self._delimiter, "/").replace("\\", "/").split("/")
        is_path = name.startswith(("~", "#")) or any(step.strip() in ("", ".", "..") for step in steps)
        if is_path or {"*", "%"} & set(name) or self._is_foreign(name, self._delimiter, 0):
            raise Invalid(f"folder: {name[:100]!r} cannot be the name of one of the mailbox's own folders.")
        if not name.startswith(self._personal):
            name = self._personal[0] + name
        return Folder(name, imap_utf7.encode(name), self._delimiter)

    def _candidates(self, role: Role) -> list[Folder]:
        usable = [folder for folder in self.folders.values() if folder.is_selectable]
        by_name = {_loosely(folder.name): folder for folder in usable}
        usual = (_loosely(prefix + name) for name in USUAL_NAMES[role] for prefix in (*self._personal, "INBOX."))
        return [
            *(folder for folder in usable if role in folder.marks),  # RFC 6154
            *(by_name[name] for name in usual if name in by_name),
            *(folder for folder in usable if role == "archive" and "all" in folder.marks),  # Gmail's All Mail.
        ]

    def _is_personal(self, name: str, delimiter: str | None) -> bool:
        own = max((len(prefix) for prefix in self._personal if name.startswith(prefix)), default=-1)
        return name == "INBOX" or (own >= 0 and not self._is_foreign(name, delimiter, own))

    def _is_foreign(self, name: str, delimiter: str | None, own_prefix: int) -> bool:
        within = (name + (delimiter or "")).casefold()
        return any(len(prefix) > own_prefix and within.startswith(prefix.casefold()) for prefix in self._foreign)


async def list_folders(session: Session) -> FolderList:
    has_namespaces = session.offers("NAMESPACE")
    answer = await session.run(*[(b"NAMESPACE",)] * has_namespaces, (b"LIST", b'""', b'"*"'))
    responses = answer.checked().about_folders
    if len(responses) > _FEW_FOLDERS:
        return await asyncio.to_thread(_read, responses, has_namespaces)
    return _read(responses, has_namespaces)


def _read(responses: list[Response], has_namespaces: bool) -> FolderList:
    personal, foreign = [], ["#", "~", "Other Users/", "Shared Folders/"]
    if has_namespaces:
        kinds = next(filter(None, map(read_namespaces, responses)), [])
        if len(kinds) != 3:  # Without them, another user's folder could pass for one of its own.
            raise Broken("The mail server's list of namespaces could not be read.")
        personal, foreign = [*map(decode_name, kinds[0])], [*map(decode_name, kinds[1] + kinds[2])]
    listed = []
    for marks, delimiter, on_wire in filter(None, map(read_list, responses)):
        if on_wire.isascii():
            name = "INBOX" if on_wire.upper() == b"INBOX" else decode_name(on_wire)
            attributes = frozenset(mark.decode(errors="replace").lstrip("\\").lower() for mark in marks)
            listed.append(Folder(name, on_wire, delimiter.decode(errors="replace") if delimiter else None, attributes))
    return FolderList(listed, personal, foreign)


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()
