"""The commands that stop and start sending, and ask policy what it would do."""

from typing import Annotated

import typer

from postroom.cli import exits, output
from postroom.cli.arguments import AgentName, Reason, Target
from postroom.cli.session import ask_as_operator
from postroom.contract import operations
from postroom.contract.message import Machine
from postroom.contract.operations import Pauses


async def pause(target: Target, reason: Reason = None) -> None:
    """Stop all sending of a tenant or mailbox at once. Queued and new mail waits; reading goes on.

    Examples:
      postroom pause acme.support --reason "Looking into odd replies"
      postroom pause acme
    """
    _show(await ask_as_operator(operations.PAUSE, target=target, reason=reason))


async def resume(target: Target) -> None:
    """Let a paused tenant or mailbox send again, the mail that waited included.

    Examples:
      postroom resume acme.support
    """
    _show(await ask_as_operator(operations.RESUME, target=target))


def _show(pauses: Pauses) -> None:
    rows = ((each.target, each.time, each.by, each.reason) for each in pauses.paused)
    output.show(pauses, output.table(("paused", "since", "by", "reason"), rows, "Nothing is paused."))


async def check_policy(
    agent: AgentName,
    mailbox: Annotated[str | None, typer.Option("--mailbox", "-m", help="If the agent has several.")] = None,
    to: Annotated[list[str] | None, typer.Option("--to", "--cc", "--bcc", help="An envelope recipient.")] = None,
    subject: Annotated[str, typer.Option(help="The subject, for the thread's budget.")] = "",
    sender: Annotated[
        str | None, typer.Option("--reply-to", "--from", help="Judge a reply to a mail from this address.")
    ] = None,
    machine: Annotated[Machine | None, typer.Option(help="For a reply: the kind of program that wrote.")] = None,
    list_id: Annotated[str | None, typer.Option(help="For a reply: the mail's List-Id.")] = None,
    fingerprint: Annotated[str | None, typer.Option(help="For a reply: the mail's, to ask the Once lock.")] = None,
    turn: Annotated[str | None, typer.Option(help="Also say what a turn of this correspondent could see.")] = None,
) -> None:
    """Say whether a mail would be allowed, held or refused, and by which rule. Exits with 1 if refused.

    Nothing is sent, and no budget is spent.

    Examples:
      postroom policy check acme.helper --to ada@partner.test
      postroom policy check acme.helper --reply-to news@partner.test --machine list
      postroom policy check acme.helper --turn ada@partner.test
    """
    answered = {"sender": sender, "machine": machine, "list_id": list_id, "fingerprint": fingerprint}
    action = "reply" if any(answered.values()) or (turn and not to) else "send"
    answered["correspondent"] = turn
    verdict = await ask_as_operator(
        operations.POLICY_CHECK, agent=agent, mailbox=mailbox, action=action, to=to, subject=subject, **answered
    )
    told = {
        "Verdict": verdict.verdict,
        "Rule": verdict.rule,
        "Code": verdict.code,
        "Why": verdict.reason,
        "Recipients": [f"{each.address} ({each.rule})" for each in verdict.recipients],
        "Paused": "yes, so it would wait" if verdict.paused else None,
    }
    if reach := verdict.turn:
        told |= {
            "Turn of": reach.correspondent,
            "Sees": reach.sees,
            "Sees now": [f"{count} in {folder}" for folder, count in (reach.mails or {}).items()],
            "Writes": reach.writes,
            "Actions": reach.actions,
        }
    output.show(verdict, output.fields(told))
    if verdict.verdict == "refused":
        raise typer.Exit(exits.NO)
