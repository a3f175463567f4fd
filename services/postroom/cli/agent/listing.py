"""The commands that look at a mailbox and list its mail. None of them marks anything as read."""

from dataclasses import dataclass
from typing import Annotated

import typer

from postroom.cli import output, session
from postroom.cli.arguments import Compact, InFolder, InMailbox, flag_names, moment
from postroom.client.options import Paging
from postroom.contract.errors import Invalid
from postroom.contract.results import Listing

_SUBJECT_WIDTH = 100


@dataclass(frozen=True)
class PageOptions(InFolder):
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10_000, help="The most mails to list.")] = 20
    before_uid: Annotated[int | None, typer.Option(min=1, help="Go on from the `next` of the page before.")] = None
    compact: Compact = False

    @property
    def options(self) -> Paging:
        return {"limit": self.limit, "before_uid": self.before_uid, "compact": self.compact}


async def mailboxes() -> None:
    """List the mailboxes that this key may use, with its scopes, and who may receive mail from each.

    Examples:
      postroom mailboxes
    """
    async with session.agent() as client:
        granted = await client.mailboxes()
    rows = (
        (each.mailbox, each.address, each.scopes, each.send_to or "nobody", each.reply_to_sender, each.approval)
        for each in granted.mailboxes
    )
    headings = ("mailbox", "address", "scopes", "send to", "reply to sender", "approval")
    output.show(granted, output.table(headings, rows, "This key has no mailbox."))
    if granted.truncated:
        output.note("There are more mailboxes than one answer holds.")


async def folders(where: InMailbox) -> None:
    """List a mailbox's folders, with their roles.

    Examples:
      postroom folders
      postroom folders --mailbox support --json
    """
    async with session.agent(where.name) as client:
        found = await client.folders()
    output.show({"folders": found}, output.table(("folder", "role"), ((each.name, each.role) for each in found)))


async def quota(where: InMailbox) -> None:
    """Show the storage that a mailbox uses, and its limit.

    Examples:
      postroom quota
    """
    async with session.agent(where.name) as client:
        found = await client.quota()
    sizes = {"Used": found.used_bytes, "Limit": found.limit_bytes}
    told = {name: output.size(count) for name, count in sizes.items() if count is not None}
    text = output.fields({**told, "Mails": found.used_messages, "Mail limit": found.limit_messages})
    output.show(found, text or "The mail server reports no quota.")


async def list_mail(
    page: PageOptions,
    unread: Annotated[bool, typer.Option("--unread/--all", help="Only the mail to work on, or read mail too.")] = True,
) -> None:
    """List the unread mail to work on, newest first. Answer or tick off a mail, and it leaves this list.

    Examples:
      postroom list
      postroom list --all --limit 50
      postroom list --all --folder Sent --json
    """
    async with session.agent(page.name) as client:
        lister = client.list_unread if unread else client.list_messages
        with output.progress("Listing"):
            listing = await lister(page.folder_name, **page.options)
    _show(listing, page, "No unread mail. --all lists read mail too." if unread else "No mail.")


async def search(
    page: PageOptions,
    words: Annotated[str | None, typer.Argument(help="The same as --text.")] = None,
    sender: Annotated[str | None, typer.Option("--from", help="Text in the From header.")] = None,
    to: Annotated[str | None, typer.Option(help="Text in the To header.")] = None,
    subject: Annotated[str | None, typer.Option(help="Text in the subject.")] = None,
    text: Annotated[str | None, typer.Option(help="Text anywhere in the header or body.")] = None,
    header: Annotated[list[str] | None, typer.Option(metavar="NAME:TEXT", help="Text in any other header.")] = None,
    message_id: Annotated[str | None, typer.Option(help="The mail's Message-ID.")] = None,
    since: Annotated[str | None, typer.Option(help="Arrived on or after this day: 2030-01-31, or 7d ago.")] = None,
    before: Annotated[str | None, typer.Option(help="Arrived before this day.")] = None,
    unread: Annotated[bool | None, typer.Option("--unread/--read", help="Only unread, or only read mail.")] = None,
    flagged: Annotated[bool | None, typer.Option("--flagged/--unflagged", help="By the star.")] = None,
    answered: Annotated[bool | None, typer.Option("--answered/--unanswered", help="By whether it has a reply.")] = None,
    flag: Annotated[list[str] | None, typer.Option(help="A flag or keyword that it must have.")] = None,
    without_flag: Annotated[list[str] | None, typer.Option(help="One that it must not have.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="One of Gmail's labels that it must have.")] = None,
    has_attachment: Annotated[
        bool | None, typer.Option("--has-attachment/--no-attachment", help="Logos aside.")
    ] = None,
    attachment: Annotated[str | None, typer.Option(help="Part of an attachment's name or type.")] = None,
    all_folders: Annotated[bool, typer.Option("--all-folders", help="Search every folder.")] = False,
) -> None:
    """List the mail of one folder or of all, read or not, that meets every condition. Newest first.

    Examples:
      postroom search invoice
      postroom search --from ada@partner.test --since 7d --unanswered
      postroom search --attachment invoice --all-folders --json
    """
    if words and text:
        raise Invalid("Give the text once: as an argument, or with --text.")
    headers = [each.partition(":") for each in header or ()]
    async with session.agent(page.name) as client:
        with output.progress("Searching"):
            listing = await client.search(
                page.folder_name,
                **page.options,
                from_=sender,
                to=to,
                subject=subject,
                text=text or words,
                header={name.strip(): value.strip() for name, _, value in headers},
                message_id=message_id,
                since=moment(since, "--since").date() if since else None,
                before=moment(before, "--before").date() if before else None,
                unread=unread,
                flagged=flagged,
                answered=answered,
                flags=flag_names(flag),
                without_flags=flag_names(without_flag),
                labels=label or [],
                has_attachment=has_attachment,
                attachment=attachment,
                all_folders=all_folders,
            )
    _show(listing, page, "No mail matches.", with_folders=all_folders)


def _show(listing: Listing, page: PageOptions, empty: str, *, with_folders: bool = False) -> None:
    rows = (
        (
            *[mail.folder] * with_folders,
            mail.uid,
            mail.date,
            mail.from_[:3],
            [*(flag.lstrip("\\").lower() for flag in mail.flags if flag != "\\Recent"), *filter(None, [mail.machine])],
            mail.subject if len(mail.subject) <= _SUBJECT_WIDTH else f"{mail.subject[:_SUBJECT_WIDTH]}…",
            *[mail.snippet] * page.compact,
        )
        for mail in listing.messages
    )
    headings = ["folder"] * with_folders + ["uid", "date", "from", "marks", "subject"] + ["snippet"] * page.compact
    text = output.table(headings, rows, empty)
    more = f"\nThere may be more: --before-uid {listing.next}" if listing.next else ""
    output.show(output.compacted(listing, page.compact), text + more)
