"""One mailbox as the mailroom works on it: its folders, its whole mails, and where a sorted mail is now."""

from postroom.client import Client, Forbidden, Mailbox, Message, NotFound
from postroom.contract.scopes import Scope, expand
from postroom.mailroom.journal import Entry

_ROLES = ("junk", "archive")
_MOST_SEARCHED = 1000


class SortedMailbox:
    def __init__(self, client: Mailbox, name: str) -> None:
        self.client = client
        self.name = name
        """`<tenant>.<mailbox>`."""
        self._folders: dict[str, str] = {}

    async def folder(self, wanted: str) -> str:
        """The server's name for a folder, which is created if it is missing. Junk may be called Spam there."""
        if wanted not in self._folders:
            folders = [one for one in await self.client.folders() if one.selectable]
            delimiter = next((one.delimiter for one in folders if one.delimiter), "/")
            name = wanted.replace("/", delimiter)
            fitting = [one.name for one in folders if one.role in _ROLES and one.role == wanted.lower()]
            fitting += [one.name for one in folders if one.name == name]
            fitting += [one.name for one in folders if one.name.casefold() == name.casefold()]
            self._folders[wanted] = fitting[0] if fitting else (await self.client.create_folder(name)).folder
        return self._folders[wanted]

    def forget_folders(self) -> None:
        self._folders.clear()

    async def whole(self, mail: Message) -> Message:
        """The mail with all of its body, however many answers that takes."""
        pages, page = [mail.markdown or ""], mail
        while page.next_offset is not None:
            page = await self.client.get_message(mail, offset=page.next_offset)
            pages.append(page.markdown or "")
        return mail.model_copy(update={"markdown": "".join(pages), "next_offset": None})

    async def find(self, entry: Entry, folder: str, uid: int | None) -> Message | None:
        """The entry's mail in a folder. The UID is only a hint: a crash may have lost it, or the server changed it."""
        try:
            found = (await self.client.list_messages(folder, limit=1, before_uid=uid + 1)).messages if uid else []
            if not any(mail.fingerprint == entry.fingerprint for mail in found):
                message_id = entry.message_id and entry.message_id.strip("<>")
                found = (await self.client.search(folder, limit=_MOST_SEARCHED, message_id=message_id)).messages
        except NotFound:
            return None
        return next((mail for mail in found if mail.fingerprint == entry.fingerprint), None)


async def mailboxes_of(client: Client, only: str | None = None, *, to_change: bool = True) -> list[SortedMailbox]:
    """The mailboxes that the agent may read. Raises `Forbidden` unless it may also do the work."""
    grant = await client.mailboxes()
    readable = [one for one in grant.mailboxes if Scope.READ in expand(one.scopes) and only in (None, one.mailbox)]
    lacking = [one.mailbox for one in readable if to_change and Scope.ORGANIZE not in expand(one.scopes)]
    if lacking or not readable:
        where = lacking[0] if lacking else only or "a mailbox"
        raise Forbidden(f"The mailroom needs read and organize. Grant both to {grant.agent} on {where}.")
    return [SortedMailbox(client.mailbox(one.mailbox), f"{grant.tenant}.{one.mailbox}") for one in readable]
