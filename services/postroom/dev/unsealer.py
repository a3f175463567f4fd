"""Initialise a Vault once, and unseal it at every start. The local stack and Compose both run their own Vault so.

Its unseal key and root token are kept in a file, which is the price of coming back from a reboot unattended.
"""

import json
import os
from pathlib import Path

import hvac
import requests

from postroom.client.settings import read_text
from postroom.contract.errors import Invalid
from postroom.dev.state import write_private
from postroom.runtime.vault import vault_errors


class Unsealer:
    def __init__(self, address: str, keys_file: Path) -> None:
        self.address = address
        self._keys_file = keys_file
        self._system = direct_client(address, "").sys

    @property
    def root_token(self) -> str:
        return self._keys()["root_token"]

    def unseal(self) -> None:
        """Raises Unavailable while Vault does not answer."""
        with vault_errors(self.address):
            status = self._system.read_seal_status()
            if not status["initialized"]:
                self._initialise()
            if status["sealed"]:
                keys = self._keys()
                # The local stack of release 0.1.0 stored the key as "unseal".
                self._system.submit_unseal_key(keys.get("unseal_key") or keys["unseal"])

    def is_serving(self) -> bool:
        try:
            return bool(self._system.read_health_status().ok)
        except requests.RequestException:
            return False

    def _initialise(self) -> None:
        if self._keys_file.exists():
            raise Invalid(
                f"Vault is empty, but {self._keys_file} holds the keys of an earlier one. Restore Vault's volume, "
                "or remove all volumes to start afresh."
            )
        if not os.access(self._keys_file.parent, os.W_OK):  # Vault tells its keys only once.
            raise Invalid(f"Cannot write to {self._keys_file.parent}, so Vault was not initialised.")
        made = self._system.initialize(secret_shares=1, secret_threshold=1)
        write_private(self._keys_file, json.dumps({"unseal_key": made["keys"][0], "root_token": made["root_token"]}))
        with self._keys_file.open() as file:
            os.fsync(file)

    def _keys(self) -> dict[str, str]:
        if not self._keys_file.exists():
            raise Invalid(f"Vault is initialised, but its keys are not in {self._keys_file}. Restore that file.")
        keys: dict[str, str] = json.loads(read_text(self._keys_file))
        return keys


def direct_client(address: str, token: str) -> hvac.Client:
    """A client that ignores the proxy variables, which Docker may put into every container."""
    session = requests.Session()
    session.trust_env = False
    return hvac.Client(address, token, session=session, timeout=60)
