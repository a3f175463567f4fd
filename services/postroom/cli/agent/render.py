"""`postroom render`: show mail files as an agent would get them, by the worker's own path, with no fleet running."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from postroom.cli import output
from postroom.contract.message import Message


async def render(
    files: Annotated[list[Path], typer.Argument(help="Mail files, such as saved .eml files.", metavar="FILE...")],
    include: Annotated[
        list[str] | None, typer.Option(help="Add a form of the body to the JSON: text, html, new_text or links.")
    ] = None,
    trust: Annotated[
        str, typer.Option(help="Whose Authentication-Results to believe: none, topmost or a server's id.")
    ] = "none",
    offset: Annotated[int, typer.Option(min=0, help="Go on from the next_offset of a truncated body.")] = 0,
    compact: Annotated[bool, typer.Option("--compact", help="Give only what a model needs, with short links.")] = False,
) -> None:
    """Show mail files as an agent would get them. With --json, each file's Message is one line.

    Examples:
      postroom render saved.eml --json
    """
    forms = frozenset(form.strip().lower() for given in include or () for form in given.split(","))
    if unknown := forms - {"text", "html", "new_text", "links"}:
        raise typer.BadParameter(f"{min(unknown)!r} is not text, html, new_text or links.", param_hint="--include")
    # Imported here so that the other commands start without the parsers.
    from postroom.mail.compact import compact_json, compacted
    from postroom.mail.converter import Converter
    from postroom.mail.reading import ReadOptions

    all_opened = True
    async with Converter(processes=1) as converter:
        for file in files:
            try:
                raw = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
            except OSError as error:
                typer.echo(f"Cannot read {_printable(str(file))}: {error.strerror}.", err=True)
                all_opened = False
                continue
            message = await converter.read(raw, ReadOptions(trust=trust, include=forms, offset=offset, compact=compact))
            message = compacted(message) if compact else message
            if output.JSON.get():
                typer.echo(compact_json(message) if compact else message.model_dump_json().encode())
            else:
                typer.echo(_view(file, message).encode())
    if not all_opened:
        raise typer.Exit(1)


def _view(file: Path, message: Message) -> str:
    """A Message holds no control codes, so its text is safe for a terminal as it is."""
    failed = message.bounce.recipients if message.bounce else []
    verdicts = message.authentication.model_dump(exclude_defaults=True)
    facts = [
        ("File", _printable(str(file))),
        ("From", ", ".join(message.from_)),
        ("Reply-To", ", ".join(message.reply_to)),
        ("To", ", ".join(message.to)),
        ("Cc", ", ".join(message.cc)),
        ("Date", message.date and message.date.isoformat(" ")),
        ("Subject", message.subject),
        ("Machine", message.machine),
        ("Verdicts", " ".join(f"{name}={verdict}".lower() for name, verdict in verdicts.items())),
        *(("Failed", " ".join(filter(None, (one.address, one.status, one.reason)))) for one in failed),
        *(
            ("Attached", f"{one.index}: {one.filename or 'no name'} ({one.content_type}, {one.size} bytes)")
            for one in message.attachments or ()
        ),
        *(("Link", f"#{number} {link.url}") for number, link in enumerate(message.links or (), 1)),
        *(("Warning", warning) for warning in message.warnings),
        ("More", message.next_offset and f"run again with --offset {message.next_offset}"),
    ]
    return "".join(f"{name + ':':<10}{value}\n" for name, value in facts if value) + f"\n{message.markdown or ''}\n"


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)
