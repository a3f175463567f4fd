"""The commands by which an operator settles mail that did not go out."""

from postroom.cli import output
from postroom.cli.agent.outbox import OutgoingId, Wait, describe, report
from postroom.cli.arguments import Reason
from postroom.cli.session import ask_as_operator
from postroom.contract import operations


async def retry(id: OutgoingId, reason: Reason = None, wait: Wait = 10) -> None:
    """Send a failed or uncertain mail again. An uncertain one may have arrived, and would then arrive twice.

    Examples:
      postroom outbox retry ID --reason "Not in the provider's log"
    """
    report(await ask_as_operator(operations.OUTBOX_RETRY, id=id, reason=reason, wait=wait))


async def cancel(id: OutgoingId, reason: Reason = None) -> None:
    """Cancel a held, queued or uncertain mail.

    Examples:
      postroom outbox cancel ID
    """
    outgoing = await ask_as_operator(operations.OUTBOX_CANCEL, id=id, reason=reason)
    output.show(outgoing, describe(outgoing))
