"""The two jobs that look after the Vault of compose.yaml: keep it unsealed, and provision it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from postroom.contract.errors import Unavailable
from postroom.dev.process import wait_for
from postroom.dev.state import write_private
from postroom.dev.unsealer import Unsealer, direct_client
from postroom.leases.provision import DEFAULT_MOUNT, VaultLayout, approle_credentials, provision
from postroom.runtime.vault import vault_errors

KEYS_FILE = "vault-keys.json"
WAIT_SECONDS = 120


def keep_unsealed(address: str, keys: Path, say: Callable[[str], None]) -> NoReturn:
    vault, said = Unsealer(address, keys / KEYS_FILE), ""
    while True:
        try:
            vault.unseal()
            state, pause = "Vault is unsealed.", 2.0
        except Unavailable as error:
            state, pause = error.message, 0.25
        if state != said:
            say(said := state)
        time.sleep(pause)


def provision_vault(address: str, keys: Path, leases: Path, operator: Path, *, rotate: bool = False) -> None:
    """Also put a login into the folders `leases` and `operator`. With `rotate`, leases' earlier logins stop working."""
    vault = Unsealer(address, keys / KEYS_FILE)
    if not wait_for(vault.is_serving, WAIT_SECONDS):
        raise Unavailable(f"Vault at {address} was not unsealed in {WAIT_SECONDS} s. See the log of `unseal`.")
    root, role = direct_client(address, vault.root_token), VaultLayout(DEFAULT_MOUNT).issuer
    with vault_errors(address):
        provision(root)
        if rotate or not (leases / "vault-secret-id").exists():
            earlier = root.list(f"auth/approle/role/{role}/secret-id")
            role_id, secret_id = approle_credentials(root)
            write_private(leases / "vault-role-id", role_id)
            write_private(leases / "vault-secret-id", secret_id)
            for accessor in earlier["data"]["keys"] if isinstance(earlier, dict) else ():
                root.auth.approle.destroy_secret_id_accessor(role, accessor)
    write_private(operator / ".vault-token", vault.root_token)
