"""What a stack's folder remembers between runs. Only one stack at a time may use a folder."""

import fcntl
import os
from pathlib import Path
from typing import IO

from pydantic import BaseModel, Field, ValidationError, field_validator

from postroom.contract.ids import SYSTEM, Caller
from postroom.contract.keys import new_key
from postroom.dev.errors import StackError
from postroom.runtime.nats_config import CORE_USERS, new_password
from postroom.runtime.nkeys import new_seed


class StackState(BaseModel, hide_input_in_errors=True):
    admin_key: str = Field(default_factory=lambda: new_key(Caller(SYSTEM, "admin")))
    callout_seed: str = Field(default_factory=new_seed)
    nats_passwords: dict[str, str] = Field(default_factory=dict, validate_default=True)
    mail_password: str = Field(default_factory=new_password)
    ports: dict[str, int] = Field(default_factory=dict)
    keys: dict[str, str] = Field(default_factory=dict)
    """By `<tenant>.<agent>`."""
    addresses: dict[str, str] = Field(default_factory=dict)
    """By `<tenant>.<mailbox>`: the address that its secret was stored for."""
    mail_url: str = ""
    """The `email_url` in those secrets."""
    fleet_digest: str | None = None
    """Of the fleet file that was applied last."""

    @field_validator("nats_passwords")
    @classmethod
    def _for_every_service(cls, passwords: dict[str, str]) -> dict[str, str]:
        return {user: new_password() for user in CORE_USERS} | passwords


def lock_folder(folder: Path) -> IO[str]:
    """Make the folder, and hold it until the returned file is closed or this process ends."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("a+")
    except OSError as error:
        raise StackError(f"Cannot use {folder} as the stack's folder: {error.strerror}.") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with lock:
            lock.seek(0)
            owner = lock.read()
        raise StackError(
            f"A stack is already running in {folder} (pid {owner}). Stop it, or use another --dir."
        ) from None
    lock.truncate(0)
    print(os.getpid(), end="", file=lock, flush=True)
    return lock


def load_state(folder: Path) -> StackState:
    file = folder / "state.json"
    try:
        return StackState.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return StackState()
    except ValidationError:
        raise StackError(f"{file} is damaged. Remove {folder} to start afresh.") from None


def save_state(folder: Path, state: StackState) -> None:
    write_private(folder / "state.json", state.model_dump_json(indent=2))


def write_private(file: Path, text: str) -> None:
    """Replace a file in one step, so that no reader sees half of it, and let only its owner read it."""
    draft = file.with_name(f".{file.name}.new")
    draft.touch(0o600)
    draft.write_text(text)
    draft.replace(file)
