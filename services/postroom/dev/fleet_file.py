"""Read a fleet file, and list what it needs: a secret for each mailbox, and a key for each agent."""

from pathlib import Path

from postroom.contract.fleet import Fleet
from postroom.contract.yaml_file import parse_yaml
from postroom.dev.errors import StackError

DEMO_FLEET = Path(__file__).with_name("demo_fleet.yaml")


def read_fleet(file: Path) -> Fleet:
    try:
        return parse_yaml(Fleet, file.read_bytes(), str(file))
    except OSError as error:
        raise StackError(f"Cannot read {file}: {error.strerror}.") from None


def addresses_in(fleet: Fleet) -> dict[str, str]:
    """By `<tenant>.<mailbox>`."""
    tenants = fleet.tenants.items()
    return {f"{name}.{box}": each.address for name, tenant in tenants for box, each in tenant.mailboxes.items()}


def agents_in(fleet: Fleet) -> list[str]:
    return [f"{name}.{agent}" for name, tenant in fleet.tenants.items() for agent in tenant.agents]
