"""The commands that work by thread. In a turn's handler script, a thread that is left out is the turn's."""

from typing import Annotated

import typer

from postroom.cli import output, session
from postroom.cli.agent.outbox import Before, MailboxOption
from postroom.cli.arguments import AtUid, InMailbox, MailOrThread, mail_or_thread
from postroom.contract import actions
from postroom.contract.threads import WaitingOn

ThreadId = Annotated[str | None, typer.Argument(metavar="[THREAD]", help="A thread's id. By default, the turn's.")]
Note = Annotated[str | None, typer.Option(help="What the one who gets the thread should know.")]


async def list_threads(
    waiting_on: Annotated[WaitingOn | None, typer.Option(help="Only those in which this party is next.")] = None,
    mailbox: MailboxOption = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=200, help="The most threads to list.")] = 20,
    before: Before = None,
) -> None:
    """List threads by their newest mail, with who has the next move.

    Examples:
      postroom threads --waiting-on agent
      postroom threads --waiting-on person --json
    """
    if mailbox and "." in mailbox:
        asked = {"mailbox": mailbox, "waiting_on": waiting_on, "limit": limit, "before": before}
        page = await session.ask_as_operator(actions.LIST_THREADS, **asked)
    else:
        async with session.agent(InMailbox(mailbox).name) as client:
            page = await client.list_threads(waiting_on, limit=limit, before=before)
    rows = (
        (each.thread_id, each.waiting_on, each.updated, each.mails, each.correspondent, each.subject[:100], each.note)
        for each in page.threads
    )
    text = output.table(("thread", "waiting on", "updated", "mails", "with", "subject", "note"), rows, "No threads.")
    output.show(page, text + (f"\nThere may be more: --before {page.next}" if page.next else ""))


async def transcript(
    where: AtUid,
    named: MailOrThread = None,
    max_chars: Annotated[
        int | None, typer.Option(help="If it must be cut, the first mail and the newest stay.")
    ] = None,
) -> None:
    """Print a thread as one text for a prompt: oldest first, without quotes, and labelled by who wrote each mail.

    Examples:
      postroom thread 1
      postroom thread 1 --max-chars 20000 --json
    """
    async with session.agent(where.name) as client:
        thread = await client.get_thread(
            mail_or_thread(named), format="transcript", max_chars=max_chars, compact=True, **where.place
        )
    output.show(thread, thread.transcript or "")


async def hand_off(where: InMailbox, thread: ThreadId = None, note: Note = None) -> None:
    """Give a thread to a person. It is flagged and unread in their mail program, and raises no turn until it is back.

    Examples:
      postroom hand-off THREAD --note "She asks for a refund above my limit."
    """
    async with session.agent(where.name) as client:
        handed = await client.hand_off(str(mail_or_thread(thread)), note)
    output.show(handed, f"A person has the thread {handed.thread_id} now.")


async def hand_back(
    thread: Annotated[str, typer.Argument(show_default=False, help="The thread's id.")],
    mailbox: MailboxOption = None,
    note: Note = None,
) -> None:
    """Give a thread that a person has back to the agents, which get a turn. It needs the approve scope, or an operator.

    Examples:
      postroom hand-back THREAD --mailbox acme.support --note "The refund is made. Please tell her."
    """
    handed = await session.ask_as_operator(actions.HAND_BACK, mailbox=mailbox, thread_id=thread, note=note)
    output.show(handed, f"The agents have the thread {handed.thread_id} again.")
