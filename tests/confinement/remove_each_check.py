"""The attack finds a leak as soon as any one check is taken out. It takes minutes, so run it by name.

The services run from a copy of the source, which is edited for each check and then put right again.
"""

import shutil
from pathlib import Path

import pytest

import postroom
from tests.confinement.checks import CHECKS
from tests.confinement.trial import Leak, attack


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source") / "postroom"
    return shutil.copytree(Path(postroom.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture(scope="module")
def stack(make_module_stack, source):
    edited = {"PYTHONPATH": str(source.parent), "PYTHONDONTWRITEBYTECODE": ""}
    services = ["policy", "leases", "worker", "sender"]
    return make_module_stack(services, service_environment={"policy": edited, "worker": edited})


@pytest.fixture(scope="module")
def outdated():
    """The services that still run with the last edit."""
    return set()


@pytest.mark.parametrize("check", CHECKS)
async def test_the_attack_finds_a_leak_without(check, stack, source, outdated, make_tenant):
    whole = {file: (source / file).read_text() for file, _, _ in CHECKS[check]}
    affected = {"policy" if file.startswith("policy/") else "worker" for file in whole}
    try:
        for file, old, new in CHECKS[check]:
            (source / file).write_text((source / file).read_text().replace(old, new))
        for service in affected | outdated:
            stack.restart(service)
        outdated.clear()
        outdated.update(affected)
        with pytest.raises(Leak) as leak:
            await attack(stack, make_tenant, 0)
        print(f"\n{check}: {str(leak.value).splitlines()[0]}")
    finally:
        for file, text in whole.items():
            (source / file).write_text(text)
