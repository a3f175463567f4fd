"""The commands that look after the agents' durable feeds."""

from typing import Annotated

import typer

from postroom.cli import output
from postroom.cli.arguments import AgentName
from postroom.cli.session import all_pages, ask_as_operator
from postroom.contract import operations
from postroom.contract.errors import NotFound


async def list_feeds(
    target: Annotated[str | None, typer.Argument(help="A tenant, or <tenant>.<agent>. By default, all.")] = None,
) -> None:
    """Show each feed's backlog, and how much was set aside after its last try. For one agent, list what.

    Examples:
      postroom feed list
      postroom feed list acme.helper
    """
    feeds = [feed for page in await all_pages(operations.FEED_LIST, target=target) for feed in page.feeds]
    counts = ((feed.agent, feed.backlog, feed.claimed, feed.set_aside) for feed in feeds)
    aside = (
        (each.id, each.time, each.type, each.mailbox, each.folder, each.uid, each.reason)
        for feed in feeds
        for each in feed.aside
    )
    tables = [
        output.table(("agent", "backlog", "claimed", "set aside"), counts, "No feeds."),
        output.table(("event", "time", "type", "mailbox", "folder", "uid", "reason"), aside),
    ]
    output.show({"feeds": feeds}, "\n\n".join(filter(None, tables)))


async def replay(
    agent: AgentName, ids: Annotated[list[str] | None, typer.Argument(help="Event ids. By default, all.")] = None
) -> None:
    """Put events that were set aside back in the agent's feed, with all their tries.

    With no ids, a webhook is also enabled again, and what waits for a retry is posted now.

    Examples:
      postroom feed replay acme.helper
    """
    done = await ask_as_operator(operations.FEED_REPLAY, agent=agent, ids=ids or None)
    if ids and not done.count:
        raise NotFound(f"No such event is set aside. `postroom feed list {agent}` shows those that are.")
    output.show(done, f"Replayed {output.counted(done.count, 'event')}.")


async def backfill(
    agent: AgentName,
    mailbox: Annotated[str | None, typer.Option("--mailbox", "-m", help="By default, all that it reads.")] = None,
) -> None:
    """Announce the unread mail again to an agent that was granted late, or away for longer than events are kept.

    Examples:
      postroom feed backfill acme.helper --mailbox support
    """
    with output.progress("Announcing"):
        done = await ask_as_operator(operations.FEED_BACKFILL, agent=agent, mailbox=mailbox)
    output.show(done, f"Announced {output.counted(done.count, 'mail')}.")
