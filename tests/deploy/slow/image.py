"""Build the image with buildah, and run containers from it: as its own user, on a root that is mounted read-only."""

import json
import os
import shlex
import shutil
import ssl
from pathlib import Path

from postroom.dev import servers, sources
from postroom.dev.process import ProcessSpec
from tests.deploy.host import Host
from tests.deploy.tools import REPOSITORY, run

SUITE = "trixie"  # As the Dockerfile's default, so Python and Dovecot have the same versions.


class Images:
    def __init__(self, folder):
        self._storage = ["--storage-driver=vfs", f"--root={folder}/storage", f"--runroot={folder}/run"]
        self.base = os.environ.get("BASE_IMAGE") or self._import(_debian())

    def buildah(self, *arguments):
        return run("buildah", *self._storage, *arguments, timeout=1800).stdout.strip()

    def build(self, name, *options):
        self.buildah(
            "bud", "--isolation=chroot", f"--build-arg=BASE_IMAGE={self.base}", "-t", name, *options, REPOSITORY
        )
        return Image(self, name)

    def _import(self, root):
        container = self.buildah("from", "scratch")
        self.buildah("add", container, root, "/")
        # A machine behind a proxy that opens TLS needs its own authorities for pip.
        self.buildah("add", container, Path(ssl.get_default_verify_paths().cafile).resolve(), "/etc/machine-ca.pem")
        variables = ("PIP_CERT=/etc/machine-ca.pem", "PATH=/usr/local/bin:/usr/sbin:/usr/bin")
        self.buildah("config", *(f"--env={each}" for each in variables), container)
        self.buildah("commit", "--rm", container, "base")
        return "localhost/base"


class Image:
    def __init__(self, images, name):
        self.config = json.loads(images.buildah("inspect", "--type=image", name))["OCIv1"]["config"]
        self.container = images.buildah("from", name)
        self.root = Path(images.buildah("mount", self.container))


class ImageHost(Host):
    """A Host that runs each container from its image, if that is among `images`. There, names stay names."""

    def __init__(self, folder, nats, images):
        super().__init__(folder, nats)
        self.images = images

    def command(self, container):
        if not (image := self.images.get(container.image)):
            return super().command(container)
        steps = [["mount", "--bind", "-o", "ro", image.root, image.root]]
        steps += [["mount", "--rbind", f"/{name}", image.root / name] for name in ("dev", "proc")]
        steps.append(["mount", "-t", "tmpfs", "-o", "noexec", "tmpfs", image.root / "tmp"])
        for target, source in container.mounts.items():
            inside = image.root / target.lstrip("/")
            if source.is_file():
                inside.parent.mkdir(exist_ok=True)
                inside.touch()
            elif not any(source.iterdir()):  # As Docker does for a new volume.
                os.chown(source, inside.stat().st_uid, inside.stat().st_gid)
                shutil.copymode(inside, source)
            steps.append(["mount", "--bind", "-o", "ro" if target in container.read_only else "rw", source, inside])
        hosts = self.folder / f"hosts.{next(self._runs)}"
        names = {"localhost": container.address, **container.hosts}
        hosts.write_text("".join(f"{address} {name}\n" for name, address in names.items()))
        (image.root / "etc/hosts").touch()
        steps.append(["mount", "--bind", hosts, image.root / "etc/hosts"])
        variables = [f"{name}={value}" for name, value in container.environment.items()]
        program = ["env", "-i", *image.config["Env"], *map(container.placed, [*variables, *container.arguments])]
        steps.append(["exec", "chroot", f"--userspec={image.config['User']}", image.root, *program])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return ProcessSpec(["unshare", "--mount", "sh", "-c", script], lambda: True)


def _debian():
    """A minimal Debian with Python, from the mirror that apt names. It is made once, and kept."""
    root = servers.cache_folder().with_name(f"debian-{SUITE}")
    if not root.exists():
        mirror = next(url for url, suite, _ in sources.apt_sources() if "-" not in suite)
        draft = root.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        packages = "--include=python3,python3-venv,ca-certificates"
        run("debootstrap", "--variant=minbase", packages, SUITE, draft, mirror, timeout=1800)
        for package in draft.glob("var/cache/apt/archives/*.deb"):
            package.unlink()
        draft.rename(root)
    return root
