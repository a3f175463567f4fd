"""`postroom skill`: instructions for a language model, in the Agent Skills format."""

from importlib.resources import files

from postroom.cli import output


def skill() -> None:
    """Print a SKILL.md that teaches an agent to work its mailbox with these commands.

    Examples:
      mkdir -p skills/postroom && postroom skill > skills/postroom/SKILL.md
    """
    text = files(__package__).joinpath("SKILL.md").read_text("utf-8")
    output.show({"name": "postroom", "text": text}, text.rstrip())
