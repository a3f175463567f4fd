"""The programs that check a deployment: from PATH, or else fetched into the user's cache folder."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from postroom.dev import servers, sources

REPOSITORY = Path(__file__).parents[2]
CHART = REPOSITORY / "charts" / "postroom"
PACKAGES = {
    "helm": "kubernetes-helm",
    "docker-compose": "docker-compose",
    "kubectl": "kubernetes-client",
    "kube-apiserver": "kubernetes-server",
    "kube-controller-manager": "kubernetes-server",
    "etcd": "etcd",
}


@functools.cache
def tool(name):
    if found := shutil.which(name):
        return found
    return _cached(PACKAGES[name], _from_conda_forge, f"bin/{name}")


@functools.cache
def recent_nats():
    """A nats-server at least as new as the image that Compose and the chart name. The local stack's may be 2.10."""
    image = yaml.safe_load((CHART / "values.yaml").read_text())["nats"]["image"]
    shipped = tuple(map(int, re.findall(r"\d+", image)[:2]))
    if (usual := servers.require(servers.NATS)).version >= shipped:
        return str(usual.path)
    return _cached(
        "recent-nats", lambda _, root: sources.from_later_debian("forky", "nats-server", root), "usr/sbin/nats-server"
    )


def _from_conda_forge(package, root):
    if not any(map(shutil.which, ("micromamba", "mamba", "conda"))):
        pytest.skip(f"This needs {package} on PATH, or micromamba to install it with.")
    sources.from_conda_forge(package, root)


def _cached(package, fetch, program):
    return str(servers.unpack_once(package, functools.partial(fetch, package)) / program)


def run(*arguments, check=True, timeout=600, **options):
    """Run a program to its end. Unless `check` is off, a failure fails the test with all that it printed."""
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=timeout, **options)
    assert not (check and done.returncode), f"{' '.join(done.args)}\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done
