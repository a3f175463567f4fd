"""The commands by which an operator settles mail that did not go out."""

from typing import Annotated

import typer

from postroom.cli.agent.outbox import OutgoingId, Wait, report, show_state
from postroom.cli.arguments import Reason
from postroom.cli.session import ask_as_operator
from postroom.contract import operations

Attempt = Annotated[int | None, typer.Option(min=0, help="The attempt that you mean, as `outbox show` gives it.")]


async def retry(id: OutgoingId, attempt: Attempt = None, reason: Reason = None, wait: Wait = 10) -> None:
    """Send a failed or uncertain mail again. An uncertain one may have arrived, and would then arrive twice.

    Examples:
      postroom outbox retry ID --attempt 1 --reason "Not in the provider's log"
    """
    report(await ask_as_operator(operations.OUTBOX_RETRY, id=id, attempt=attempt, reason=reason, wait=wait))


async def confirm(id: OutgoingId, reason: Reason = None, wait: Wait = 10) -> None:
    """Record that an uncertain, queued or held mail was delivered. It becomes `sent`, and nothing goes out.

    The mail that it answers stays read and answered, and a copy is filed in Sent.

    Examples:
      postroom outbox confirm ID --reason "In the provider's log"
    """
    report(await ask_as_operator(operations.OUTBOX_CONFIRM, id=id, reason=reason, wait=wait))


async def cancel(id: OutgoingId, reason: Reason = None) -> None:
    """Cancel a held, queued or uncertain mail. A mail that it answers becomes unread, to be answered again.

    For a mail that has arrived, use `postroom outbox confirm`.

    Examples:
      postroom outbox cancel ID
    """
    show_state(await ask_as_operator(operations.OUTBOX_CANCEL, id=id, reason=reason))
