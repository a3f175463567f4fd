"""Fixtures with which to test an agent on the real local stack. Nothing is imported or started until one is used."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from postroom.dev.stack import Stack
    from postroom.dev.testing import Postroom


@pytest.fixture(scope="session")
def postroom_stack(tmp_path_factory: pytest.TempPathFactory) -> Iterator["Stack"]:
    """NATS, Vault, a mail server and the services, shared by all tests."""
    with ExitStack() as held:
        with _failing_plainly():
            from postroom.dev.foreground import inherited_options
            from postroom.dev.stack import Stack

            stack = held.enter_context(Stack(tmp_path_factory.mktemp("postroom"), inherited_options()))
        yield stack


@pytest.fixture
def postroom_fleet() -> Path | dict[str, Any] | None:
    """Override it with your fleet file's path, or its content. None is the fleet of `postroom dev`."""
    return None


@pytest.fixture
def postroom(
    postroom_stack: "Stack", postroom_fleet: Path | dict[str, Any] | None, monkeypatch: pytest.MonkeyPatch
) -> Iterator["Postroom"]:
    """A fresh copy of the fleet, with empty mailboxes. The environment has the URL, and its first agent's key."""
    from postroom.dev.testing import Postroom

    with _failing_plainly():
        fleet = Postroom(postroom_stack, postroom_fleet)
    for name, value in fleet.environment().items():
        monkeypatch.setenv(name, value)
    yield fleet
    fleet.close()


@contextmanager
def _failing_plainly() -> Iterator[None]:
    """What the user can put right is said in a sentence, with no traceback."""
    from postroom.contract.errors import PostroomError
    from postroom.dev.errors import StackError, require_dev_extra

    try:
        require_dev_extra()
        yield
    except (StackError, PostroomError) as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
