"""The fleet's own credentials, as files with the same names in a folder and in a Kubernetes Secret.

One that exists is never replaced unless it is named for rotation.
"""

from collections.abc import Callable, Collection
from pathlib import Path

from postroom.client.settings import read_text
from postroom.contract.errors import Invalid
from postroom.contract.ids import SYSTEM, Caller
from postroom.contract.keys import new_key
from postroom.dev.state import write_private
from postroom.runtime.nats_config import CORE_USERS, OPTIONAL_USER, ROUTE_USER, Credentials, new_password
from postroom.runtime.nkeys import new_seed, public_key

ADMIN_KEY = "admin-key"
CALLOUT_SEED = "callout-seed"
CONSOLE_SECRET = "console-secret"
ENCRYPTION_KEY = "nats-encryption-key"
PREVIOUS_ENCRYPTION_KEY = f"{ENCRYPTION_KEY}-previous"


def nats_password(user: str) -> str:
    return f"nats-password-{user}"


GENERATORS: dict[str, Callable[[], str]] = {
    ADMIN_KEY: lambda: new_key(Caller(SYSTEM, "admin")),
    CALLOUT_SEED: new_seed,
    CONSOLE_SECRET: new_password,
    ENCRYPTION_KEY: new_password,
    **{nats_password(user): new_password for user in (*CORE_USERS, ROUTE_USER)},
}


def new_credentials() -> dict[str, str]:
    return {name: make() for name, make in GENERATORS.items()}


def ensure_credentials(folder: Path, rotate: Collection[str] = ()) -> list[str]:
    """Write those that are missing or named in `rotate`, and return their names."""
    if unknown := sorted(set(rotate) - set(GENERATORS)):
        raise Invalid(f"There is no credential named {unknown[0]!r}. There are: {', '.join(GENERATORS)}.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if ENCRYPTION_KEY in rotate and (folder / ENCRYPTION_KEY).exists():
        # What is stored stays under the old key until NATS has started with both.
        if (folder / PREVIOUS_ENCRYPTION_KEY).exists():
            raise Invalid(
                f"{folder / PREVIOUS_ENCRYPTION_KEY} is left from the last rotation, and stored data may still need "
                "it. Remove it once every NATS node has restarted with the present key."
            )
        write_private(folder / PREVIOUS_ENCRYPTION_KEY, read_credential(folder, ENCRYPTION_KEY))
    made = {name: text for name, text in new_credentials().items() if name in rotate or not (folder / name).exists()}
    for name, text in made.items():
        write_private(folder / name, text)
    return list(made)


def read_credential(folder: Path, name: str) -> str:
    text = read_text(folder / name).strip()
    if not text or not text.isprintable():
        raise Invalid(f"{folder / name} must hold one line of text.")
    return text


def nats_credentials(folder: Path) -> Credentials:
    try:
        issuer = public_key(read_credential(folder, CALLOUT_SEED))
    except ValueError as error:
        raise Invalid(f"{folder / CALLOUT_SEED} is {error}.") from None
    users = [user for user in CORE_USERS if user != OPTIONAL_USER or (folder / nats_password(user)).exists()]
    return Credentials({user: read_credential(folder, nats_password(user)) for user in users}, issuer)
