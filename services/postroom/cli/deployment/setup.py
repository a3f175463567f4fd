"""`postroom setup …`: the jobs that Compose and the Helm chart run. Each is safe to repeat, and prints no secret."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from postroom.cli.output import show
from postroom.cli.session import operator
from postroom.client.settings import read_text
from postroom.deploy.credentials import ensure_credentials, nats_password, new_credentials

Rotate = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Replace this credential. May be repeated.")]
VaultAddress = Annotated[str, typer.Option("--vault", envvar="VAULT_ADDR", help="Vault's address.")]
VaultKeys = Annotated[Path, typer.Option("--keys", help="The folder that keeps Vault's unseal key and root token.")]
OperatorFolder = Annotated[Path, typer.Option("--operator", help="The folder of the operator's `.vault-token`.")]
Account = Annotated[Path, typer.Option(help="The folder with the pod's token, namespace and ca.crt.")]
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def credentials(folder: Annotated[Path, typer.Argument(help="Where to keep them.")], rotate: Rotate = None) -> None:
    """Generate the fleet's admin key, callout seed and NATS passwords, a file each. Those that exist are kept.

    Examples:
      postroom setup credentials credentials
      kubectl create secret generic postroom-credentials --from-file credentials
      postroom setup credentials credentials --rotate admin-key
    """
    _report(ensure_credentials(folder, rotate or ()))


def secret(
    name: Annotated[str, typer.Argument(help="The Secret's name.")],
    account: Account = _ACCOUNT,
    webhooks: Annotated[
        str | None, typer.Option(help="Put the webhooks service's password in this Secret instead.")
    ] = None,
) -> None:
    """From inside a pod, generate the fleet's credentials into a Kubernetes Secret, unless it exists.

    Examples:
      postroom setup secret postroom-credentials
    """
    from postroom.deploy.kubernetes import create_secret

    made = new_credentials()
    secrets, password = {name: made}, nats_password("webhooks")
    if webhooks:
        secrets.setdefault(webhooks, {})[password] = made.pop(password)
    _report([key for each, data in secrets.items() if create_secret(each, data, account) for key in data])


def grow(
    name: Annotated[str, typer.Argument(help="The StatefulSet's name.")],
    size: Annotated[str, typer.Option(help="The size that each volume should have, such as 20Gi.")],
    nodes: Annotated[int, typer.Option(min=1, help="How many pods it has.")],
    account: Account = _ACCOUNT,
) -> None:
    """From inside a pod, grow the volumes of NATS, and make way for a StatefulSet of that size. No pod stops.

    Examples:
      postroom setup grow postroom-nats --size 20Gi --nodes 3
    """
    from postroom.deploy.kubernetes import grow_volumes

    grown = grow_volumes(name, size, nodes, account)
    show({"grown": grown}, f"Asked for {size} for {', '.join(grown)}." if grown else "No volume needs to grow.")


def volumes(
    root: Annotated[Path, typer.Argument(help="The folder under which the volumes are mounted.")], rotate: Rotate = None
) -> None:
    """Generate the credentials of compose.yaml, and copy each into the volumes of those who need it.

    Examples:
      docker compose run --rm setup --rotate admin-key
    """
    from postroom.deploy.volumes import fill_volumes

    _report(fill_volumes(root, rotate or ()))


def unseal(address: VaultAddress, keys: VaultKeys) -> None:
    """Initialise the Vault of compose.yaml, and unseal it whenever it is sealed, until SIGTERM.

    Examples:
      postroom setup unseal --vault http://vault:8200 --keys /var/lib/postroom/vault-keys
    """
    from postroom.deploy.compose_vault import keep_unsealed

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    keep_unsealed(address, keys, lambda state: show({"state": state}, state))


def vault(
    address: VaultAddress,
    keys: VaultKeys,
    leases: Annotated[Path, typer.Option(help="The folder for the AppRole login of the leases service.")],
    operator_folder: OperatorFolder,
    rotate: Annotated[bool, typer.Option("--rotate", help="Replace the AppRole's secret id.")] = False,
) -> None:
    """Provision the Vault of compose.yaml, as `postroom vault init` would, and hand out its logins.

    Examples:
      docker compose run --rm vault-setup --rotate
    """
    from postroom.deploy.compose_vault import provision_vault

    provision_vault(address, keys, leases, operator_folder, rotate=rotate)
    show({"ok": True}, "Vault is provisioned.")


async def demo(
    address: VaultAddress,
    operator_folder: OperatorFolder,
    mail: Annotated[Path, typer.Option(help="The mail.json of `postroom dev-mail`.")],
    keys: Annotated[Path, typer.Option(help="The folder for the agents' keys.")],
) -> None:
    """Add the demo's two tenants to a fleet, with mailboxes on the local mail server and a key for each agent.

    Examples:
      docker compose --profile demo up
    """
    from postroom.deploy.demo import enrol_demo
    from postroom.dev.unsealer import direct_client

    server = json.loads(read_text(mail))
    client = direct_client(address, read_text(operator_folder / ".vault-token").strip())
    async with operator() as connection:
        agents = await enrol_demo(connection, client, server["email_url"], server["password"], keys)
    show({"agents": agents}, f"The demo's agents are {' and '.join(agents)}.")


def _report(made: list[str]) -> None:
    show({"generated": made}, f"Generated {', '.join(made)}." if made else "The credentials exist already.")
