"""A client's settings: `POSTROOM_*` variables, from the environment or else from `.env` in the working folder.

No parent folder is searched, so a stray file cannot point a key at another server.
"""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from postroom.contract.errors import Invalid, TooLarge, Unauthenticated
from postroom.contract.keys import caller_of

DEFAULT_URL = "nats://127.0.0.1:4222"
ENV_FILE = Path(".env")
_MAX_TEXT_BYTES = 1024 * 1024


@dataclass(frozen=True)
class ClientSettings:
    variables: Mapping[str, str] = field(repr=False)

    @classmethod
    def load(cls) -> Self:
        found: dict[str, str] = {}
        # A turn's handler has all its settings from `postroom watch`. The file has the keys that it must not use.
        caller = caller_of(os.environ.get("POSTROOM_API_KEY", ""))
        for source in ({} if caller and caller.is_turn else read_env_file(ENV_FILE), os.environ):
            given = {
                name: text.strip() for name, text in source.items() if name.startswith("POSTROOM_") and text.strip()
            }
            # The environment's X_FILE outranks the file's X, as its X does.
            found = {name: text for name, text in found.items() if f"{name}_FILE" not in given} | given
        return cls(found)

    def get(self, name: str) -> str | None:
        return self.variables.get(f"POSTROOM_{name}")

    def secret(self, name: str) -> str | None:
        """POSTROOM_<name>, or what is in the file that POSTROOM_<name>_FILE names."""
        path = self.get(f"{name}_FILE")
        return self.get(name) or (read_text(Path(path)).strip() if path else None)

    @property
    def url(self) -> str:
        return self.get("URL") or DEFAULT_URL

    @property
    def ca_file(self) -> Path | None:
        """A private CA for NATS's certificate."""
        return Path(path) if (path := self.get("NATS_CA_FILE")) else None

    def env_file_for(self, url: str, key: str) -> str:
        """The `.env` of an agent that reaches the fleet as this client does."""
        variables = {"URL": url, "API_KEY": key, "NATS_CA_FILE": self.ca_file and self.ca_file.resolve()}
        return "".join(f"POSTROOM_{name}={value}\n" for name, value in variables.items() if value)

    def api_key(self) -> str:
        if key := self.secret("API_KEY"):
            return key
        raise Unauthenticated(
            "No API key. Set POSTROOM_API_KEY, in the environment or in .env. "
            "An operator makes one with `postroom key create <tenant>.<agent> --env`."
        )


def read_env_file(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv import dotenv_values  # Most runs have no such file.

    values = dotenv_values(stream=io.StringIO(read_text(path)), interpolate=False)
    return {name.upper(): text for name, text in values.items() if text is not None}


def read_bytes(path: Path, limit: int) -> bytes:
    """A file that the user named. What is wrong with it is an `Invalid` that says so."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Invalid(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise TooLarge(f"{path} is larger than {limit // 2**20} MiB.")
    return data


def read_text(path: Path, limit: int = _MAX_TEXT_BYTES) -> str:
    return as_text(read_bytes(path, limit), str(path))


def as_text(data: bytes, name: str) -> str:
    """UTF-8 with any line ends, with or without a byte order mark."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Invalid(f"{name} is not UTF-8 text. Convert it to UTF-8.")
    return text
