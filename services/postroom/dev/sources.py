"""The places that a server can come from. Each unpacks it into a folder, as an ordinary user.

Packages come from the mirrors that the machine already names, and are verified by its package manager.
"""

import hashlib
import platform
import shutil
import subprocess
import tarfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx

from postroom.dev.errors import StackError

COMMAND_TIMEOUT = 900


@dataclass(frozen=True)
class ReleaseArchive:
    """A maker's download. `archive` and `member` may name the `{system}` and the `{machine}`."""

    url: str
    archive: str
    member: str
    checksums: str


NATS_RELEASE = ReleaseArchive(
    "https://github.com/nats-io/nats-server/releases/download/v2.10.27",
    "nats-server-v2.10.27-{system}-{machine}.tar.gz",
    "nats-server-v2.10.27-{system}-{machine}/nats-server",
    "SHA256SUMS",
)
VAULT_RELEASE = ReleaseArchive(
    "https://releases.hashicorp.com/vault/2.0.1",
    "vault_2.0.1_{system}_{machine}.zip",
    "vault",
    "vault_2.0.1_SHA256SUMS",
)
GO_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}

# Dovecot has these paths compiled in, and no setting for them. Their stand-ins have the same length and are
# relative, so the unpacked copy runs in any folder that holds a `usr` link to it.
DOVECOT_PATHS = {b"/usr/lib/dovecot": b"usr//lib/dovecot", b"/usr/bin/doveconf": b"usr//bin/doveconf"}


def from_apt(packages: Sequence[str], root: Path) -> None:
    """The machine's own release of the packages, with whatever they need that it does not have."""
    _apt(root, apt_sources(), ["install", "--download-only", "--reinstall", "--no-install-recommends", *packages])


def from_later_debian(release: str, package: str, root: Path) -> None:
    """That release's build of a program that needs no newer libraries, from the mirror of an older Debian."""
    system = platform.freedesktop_os_release()
    mirrors = [url for url, suite, _ in apt_sources() if suite == system.get("VERSION_CODENAME")]
    if system["ID"] != "debian" or not mirrors:
        raise StackError("apt names no Debian mirror")
    _apt(root, [(mirrors[0], release, "main")], ["download", package])


def dovecot_from_apt(root: Path) -> None:
    from_apt(["dovecot-core", "dovecot-imapd", "dovecot-lmtpd"], root)
    for path in (root / "usr").rglob("*"):
        if path.is_file() and not path.is_symlink() and (content := path.read_bytes()).startswith(b"\x7fELF"):
            for compiled_in, relative in DOVECOT_PATHS.items():
                content = content.replace(compiled_in, relative)
            path.write_bytes(content)


def from_conda_forge(package: str, root: Path) -> None:
    """A program that is one self-contained file, since an environment cannot be moved."""
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool is None:
        raise StackError("none of micromamba, mamba and conda is on PATH")
    _run(
        [tool, "create", "--yes", "--quiet", "--prefix", str(root), "--override-channels", "-c", "conda-forge", package]
    )


def from_release(release: ReleaseArchive, root: Path) -> None:
    names = {"system": platform.system().lower(), "machine": GO_MACHINES.get(platform.machine(), platform.machine())}
    archive = root.parent / release.archive.format(**names)
    checksums = root.parent / release.checksums
    for download in (checksums, archive):
        _download(f"{release.url}/{download.name}", download)
    with archive.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    if [digest, archive.name] not in map(str.split, checksums.read_text().splitlines()):
        raise StackError(f"{archive.name} does not match its checksum in {checksums.name}")
    member = release.member.format(**names)
    program = root / "bin" / Path(member).name
    program.parent.mkdir(parents=True)
    _extract(archive, member, program)
    program.chmod(0o755)


def _download(url: str, target: Path) -> None:
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=30) as response, target.open("wb") as file:
            file.writelines(response.raise_for_status().iter_bytes())
    except httpx.HTTPError as error:
        raise StackError(f"cannot download {url}: {error}") from error


def _extract(archive: Path, member: str, target: Path) -> None:
    with target.open("wb") as file:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                shutil.copyfileobj(zipped.open(member), file)
        else:
            with tarfile.open(archive) as tarred:
                file.writelines(tarred.extractfile(member) or ())


def apt_sources() -> list[tuple[str, str, str]]:
    """The mirror, suite and component of each source that belongs to the machine's own release."""
    listing = _run(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"])
    codename = platform.freedesktop_os_release().get("VERSION_CODENAME", "stable")
    rows = dict.fromkeys(tuple(line.split()) for line in listing.splitlines())
    return [(row[0], row[1], row[2]) for row in rows if len(row) == 3 and row[1].startswith(codename)]


def _apt(root: Path, sources: Sequence[tuple[str, str, str]], fetch: Sequence[str]) -> None:
    """Run apt with a source list and state of its own, and unpack what it fetches."""
    state = root.parent / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True)
    (state / "sources.list").write_text("".join(f"deb {' '.join(source)}\n" for source in sources))
    (state / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{state}/sources.list"; Dir::Etc::SourceParts "-";\n'
        f'Dir::State::Lists "{state}/lists"; Dir::Cache "{state}"; Debug::NoLocking "true";\n'
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
    )
    for command in (["update"], fetch):
        _run(["apt-get", "--config-file", str(state / "apt.conf"), "--yes", *command], cwd=state / "archives")
    for package in (state / "archives").glob("*.deb"):
        _run(["dpkg-deb", "--extract", str(package), str(root)])


def _run(command: Sequence[str], cwd: Path | None = None) -> str:
    if not shutil.which(command[0]):
        raise StackError(f"{command[0]} is not on PATH")
    try:
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=COMMAND_TIMEOUT, check=False)
    except subprocess.TimeoutExpired as error:
        raise StackError(f"{command[0]} did not finish in {COMMAND_TIMEOUT} s") from error
    if done.returncode:
        raise StackError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()[-500:]}")
    return done.stdout
