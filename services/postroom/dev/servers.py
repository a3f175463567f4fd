"""Find nats-server, Vault and Dovecot, and install whichever is missing into the user's cache folder.

Nothing here needs root or changes the system, and any number of processes may install at once.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from postroom.dev import sources
from postroom.dev.errors import StackError

Version = tuple[int, ...]
Source = Callable[[Path], None]

# Debian leaves the sbin folders off an ordinary user's PATH.
SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/sbin")
PROGRAM_FOLDERS = ("bin", "usr/sbin", "usr/bin")


@dataclass(frozen=True)
class Requirement:
    name: str
    minimum: Version
    sources: dict[str, Source]
    advice: str


@dataclass(frozen=True)
class Program:
    path: Path
    version: Version
    root: Path | None = None
    """The folder that it was unpacked into, or None for a program that the system provides."""


NATS = Requirement(
    "nats-server",
    (2, 10),  # The first release with the auth callout.
    {
        "apt": partial(sources.from_apt, ["nats-server"]),
        "Debian 13": partial(sources.from_later_debian, "trixie", "nats-server"),
        "its makers": partial(sources.from_release, sources.NATS_RELEASE),
    },
    "`brew install nats-server`, or download it from https://nats.io/download/",
)
VAULT = Requirement(
    "vault",
    (1, 15),
    {
        "conda-forge": partial(sources.from_conda_forge, "vault"),
        "its makers": partial(sources.from_release, sources.VAULT_RELEASE),
    },
    "`brew install hashicorp/tap/vault`, or see https://developer.hashicorp.com/vault/install",
)
DOVECOT = Requirement(
    "dovecot",
    (2, 3),
    {"apt": sources.dovecot_from_apt},
    "`sudo apt-get install dovecot-imapd dovecot-lmtpd`, `sudo dnf install dovecot` or `brew install dovecot`",
)
SERVERS = (NATS, VAULT, DOVECOT)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "postroom" / "servers"


def library_path(root: Path) -> str:
    """Where a program that was unpacked into `root` finds its shared libraries."""
    libraries = root / "usr" / "lib"
    folders = [libraries / "dovecot", libraries / "dovecot" / "modules", *libraries.glob("*-linux-gnu*")]
    return os.pathsep.join(map(str, folders))


def find(server: Requirement) -> Program | None:
    """The first copy that is new enough: on PATH, else in the cache."""
    search = os.pathsep.join([os.environ.get("PATH", ""), *SYSTEM_FOLDERS])
    if found := shutil.which(server.name, path=search):
        path = Path(found).absolute()
        program = Program(path, _version(path, None))
        if program.version >= server.minimum:
            return program
    return _unpacked(server, cache_folder() / server.name)


def require(server: Requirement) -> Program:
    if program := find(server):
        return program
    raise StackError(f"{_wanted(server)} is not installed. Run `postroom dev --install`, or {server.advice}.")


def install(server: Requirement, say: Callable[[str], None]) -> Program:
    """Find the server, trying each of its sources in turn if it is missing."""
    if program := find(server):
        return program
    with _locked(server.name):
        failures = [] if find(server) else list(_try_sources(server, cache_folder(), say))
    if program := find(server):
        return program
    raise StackError(
        "\n".join([f"{_wanted(server)} could not be installed:", *failures, f"Install it yourself: {server.advice}."])
    )


def unpack_once(name: str, source: Source) -> Path:
    """The cache's folder of that name, which `source` fills the first time. For programs that only tests need."""
    root = cache_folder() / name
    with _locked(name):
        if not root.exists():
            with tempfile.TemporaryDirectory(dir=root.parent, prefix=".unpacking-") as scratch:
                source(Path(scratch) / "root")
                (Path(scratch) / "root").rename(root)
    return root


def install_all() -> None:
    for server in SERVERS:
        install(server, partial(print, file=sys.stderr))


@contextmanager
def _locked(name: str) -> Iterator[None]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _try_sources(server: Requirement, cache: Path, say: Callable[[str], None]) -> Iterator[str]:
    """Stop at the first source that works, and yield why each earlier one did not."""
    for origin, source in server.sources.items():
        say(f"Getting {server.name} from {origin}")
        with tempfile.TemporaryDirectory(dir=cache, prefix=".unpacking-") as scratch:
            root = Path(scratch) / "root"
            try:
                source(root)
            except (StackError, OSError) as error:
                yield f"  {origin}: {error}"
                continue
            if not _unpacked(server, root):
                yield f"  {origin}: its copy is too old, or does not run here"
                continue
            shutil.rmtree(cache / server.name, ignore_errors=True)
            root.rename(cache / server.name)  # One step, so that nobody ever finds half an installation.
            return


def _unpacked(server: Requirement, root: Path) -> Program | None:
    for folder in PROGRAM_FOLDERS:
        path = root / folder / server.name
        if path.is_file() and (version := _version(path, root)) >= server.minimum:
            return Program(path, version, root)
    return None


def _version(path: Path, root: Path | None) -> Version:
    environment = {**os.environ, "LD_LIBRARY_PATH": library_path(root)} if root else None
    try:
        answer = subprocess.run([path, "--version"], capture_output=True, env=environment, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return ()
    found = re.search(rb"(\d+)\.(\d+)\.(\d+)", answer.stdout)
    return tuple(map(int, found.groups())) if found else ()


def _wanted(server: Requirement) -> str:
    return f"{server.name} {'.'.join(map(str, server.minimum))} or later"


if __name__ == "__main__":
    try:
        install_all()
    except StackError as error:
        sys.exit(str(error))
