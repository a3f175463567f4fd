"""The commands that write mail. Policy decides whether it goes out; these say what became of it."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from postroom.cli import output, session
from postroom.cli.agent.outbox import Wait, report
from postroom.cli.arguments import AtUid, InMailbox, MailOrThread, Uid, duration, mail_or_thread, moment
from postroom.client import Client
from postroom.client.options import Drafting, Replying, Sending, Submitting, Writing
from postroom.client.settings import as_text, read_text
from postroom.contract.errors import Invalid, TooLarge
from postroom.contract.wire import MAX_PAYLOAD

_BODY_SUFFIXES = (".md", ".markdown", ".txt")

To = Annotated[list[str] | None, typer.Option(help="A recipient. Repeat it, or use commas.")]
Subject = Annotated[str | None, typer.Option("--subject", "-s", help="The subject.")]
ReplyAll = Annotated[bool, typer.Option("--all", "--reply-all", help="Answer its other recipients too.")]
Again = Annotated[bool, typer.Option("--again", help="Answer a mail that has been answered before.")]


@dataclass(frozen=True)
class ContentOptions:
    body: Annotated[
        str | None, typer.Option("--body", "-b", help="Markdown: the text, a .md or .txt file, or - for stdin.")
    ] = None
    cc: Annotated[list[str] | None, typer.Option(help="A recipient in copy.")] = None
    bcc: Annotated[list[str] | None, typer.Option(help="A recipient in blind copy.")] = None
    attach: Annotated[
        list[Path] | None, typer.Option("--attach", "-a", exists=True, dir_okay=False, help="A file to attach.")
    ] = None
    format: Annotated[
        Literal["markdown", "text"], typer.Option(help="`text` sends the body as it is, with no HTML part.")
    ] = "markdown"

    def text(self, *, required: bool) -> str:
        text = read_body(self.body or "")
        if required and not text.strip() and not self.attach:
            raise Invalid("The mail is empty. Give --body its text, a Markdown file, or - to read stdin.")
        return text

    async def uploaded(self, client: Client) -> Writing:
        attachments = []
        for path in self.attach or ():
            with output.progress(f"Uploading {path.name}") as advance:
                attachments.append(await client.upload(path, advance))
        return {"cc": self.cc or [], "bcc": self.bcc or [], "format": self.format, "attachments": attachments}


@dataclass(frozen=True)
class SendOptions:
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Give policy's verdict, and send nothing.")] = False
    wait: Wait = 10
    idempotency_key: Annotated[
        str | None, typer.Option(help="A repeat with the same key sends nothing. A handler script needs none.")
    ] = None
    send_at: Annotated[str | None, typer.Option(help="Send it later: at a time, or after a span such as 3d.")] = None
    cancel_if_reply: Annotated[
        bool, typer.Option("--cancel-if-reply", help="With --send-at: cancel it if they answer first.")
    ] = False
    expect_reply_within: Annotated[
        str | None, typer.Option(help="Raise a `no_reply` turn if they have not answered in this time, such as 2d.")
    ] = None

    @property
    def options(self) -> Submitting:
        options: Submitting = {"dry_run": self.dry_run, "wait": self.wait, "idempotency_key": self.idempotency_key}
        if self.send_at:
            options |= {"send_at": moment(self.send_at, "--send-at", ahead=True), "wait": 0}
        if self.cancel_if_reply:
            options["cancel_if_reply"] = True
        if self.expect_reply_within:
            options["expect_reply_within"] = duration(self.expect_reply_within, "--expect-reply-within")
        return options

    async def with_content(self, content: ContentOptions, client: Client) -> Sending:
        return {**await content.uploaded(client), **self.options}


def read_body(given: str) -> str:
    """Only Markdown and text files are read, so a body that quotes a stranger cannot name a file of secrets."""
    name = given.strip()
    if name == "-":
        if len(data := sys.stdin.buffer.read(MAX_PAYLOAD + 1)) > MAX_PAYLOAD:
            raise TooLarge("The body is over 1 MiB. Send large content with --attach.")
        return as_text(data, "The body")
    exists = os.path.isfile(name)  # noqa: PTH113 (Path.is_file raises on a long text.)
    if name.lower().endswith(_BODY_SUFFIXES) and (exists or (len(name.split()) == 1 and "://" not in name)):
        return read_text(Path(name))
    if exists and ("." in name or "/" in name):
        raise Invalid(f"--body reads only .md and .txt files. To send {name} as the body, use --body - < {name}")
    return as_text(os.fsencode(given), "--body")


async def send(
    content: ContentOptions,
    sending: SendOptions,
    where: AtUid,
    draft_uid: Annotated[int | None, typer.Argument(metavar="[DRAFT]", help="The UID of a draft to send.")] = None,
    to: To = None,
    subject: Subject = None,
    again: Again = False,
    yes: Annotated[bool, typer.Option("--yes", hidden=True, help="Post's scripts pass it. Nothing is asked.")] = False,
) -> None:
    """Send a new mail, or a draft as it stands. `postroom mailboxes` shows who may receive mail.

    Examples:
      postroom send --to ada@partner.test --subject "Your order" --body "It ships **today**."
      postroom send --to ada@partner.test --subject Report --body report.md --attach figures.csv
      postroom send --to ada@partner.test --body "May I?" --dry-run
    """
    if draft_uid is not None and (to or subject or content != ContentOptions()):
        raise Invalid("A draft is sent as it stands. Leave out its UID, or the recipients and content.")
    if draft_uid is None and not (to or content.cc or content.bcc):
        raise Invalid("Name a recipient with --to, or the UID of a draft.")
    body = content.text(required=draft_uid is None)
    async with session.agent(where.name) as client:
        if draft_uid is None:
            report(await client.send(to or [], subject or "", body, **await sending.with_content(content, client)))
        else:
            report(await client.send_draft(draft_uid, again=again, **sending.options, **where.place))


async def reply(
    content: ContentOptions,
    sending: SendOptions,
    where: AtUid,
    named: MailOrThread = None,
    reply_all: ReplyAll = False,
    again: Again = False,
    if_latest: Annotated[
        str | None,
        typer.Option(help="Refuse if a person has written since this fingerprint. A turn's is passed anyway."),
    ] = None,
    rsvp: Annotated[
        Literal["accept", "decline", "tentative"] | None, typer.Option(help="Answer the mail's calendar invitation.")
    ] = None,
) -> None:
    """Answer a thread or a mail, once, and mark it as read. Mail that a program sent is not answered.

    If the thread's newest mail is the mailbox's own, this follows it up, to the same people.

    Examples:
      postroom reply 1 --body "Thank you. We are on it."
      postroom reply 2 --all --body answer.md
      postroom reply THREAD --body "Did that help?" --send-at 3d --cancel-if-reply
    """
    mail, body = mail_or_thread(named), content.text(required=not rsvp)
    async with session.agent(where.name) as client:
        options = await sending.with_content(content, client)
        how: Replying = {
            "reply_all": reply_all,
            "again": again,
            "if_latest": if_latest,
            "rsvp": rsvp,
            **options,
            **where.place,
        }
        report(await client.reply(mail, body, **how))


async def forward(
    uid: Uid, content: ContentOptions, sending: SendOptions, where: AtUid, to: To = None, subject: Subject = None
) -> None:
    """Forward a mail, whole, as an attachment, under a note of your own.

    Examples:
      postroom forward 1 --to billing@partner.test --body "For your records."
    """
    body = content.text(required=False)
    async with session.agent(where.name) as client:
        options = await sending.with_content(content, client)
        report(await client.forward(uid, to or [], body, subject=subject, **options, **where.place))


async def draft(
    content: ContentOptions,
    where: AtUid,
    named: Annotated[str | None, typer.Argument(metavar="[UID|THREAD]", help="What the draft answers.")] = None,
    to: To = None,
    subject: Subject = None,
    reply_all: ReplyAll = False,
    replaces: Annotated[
        int | None, typer.Option(metavar="UID", help="A draft of your own to erase afterwards.")
    ] = None,
) -> None:
    """Save a new mail, or an answer, in the Drafts folder for a person to send. It may be to anybody.

    Examples:
      postroom draft 1 --body "Thank you. We are on it."
      postroom draft --to grace@example.com --subject Offer --body offer.md
    """
    answers, body = None if named is None else mail_or_thread(named), content.text(required=True)
    async with session.agent(where.name) as client:
        options: Drafting = {"to": to or [], "subject": subject, "reply_all": reply_all, "replaces": replaces}
        options = {**options, **await content.uploaded(client), **where.place}
        saved = await client.draft(body, answers=answers, **options)
    output.show(saved, f"Saved in {saved.folder}" + (f" as {saved.uid}." if saved.uid else "."))


async def delete_draft(uid: Uid, where: InMailbox) -> None:
    """Erase a draft that this agent saved.

    Examples:
      postroom delete-draft 1
    """
    async with session.agent(where.name) as client:
        output.show(await client.delete_draft(uid), f"Erased the draft {uid}.")
