"""A real Vault with storage on disk, initialised once and unsealed again at every start."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import hvac

from postroom.contract.errors import Unavailable
from postroom.dev import servers
from postroom.dev.ports import LOOPBACK, accepts
from postroom.dev.process import ProcessSpec, Supervisor
from postroom.dev.unsealer import Unsealer, direct_client
from postroom.leases.provision import DEFAULT_MOUNT, approle_credentials, provision


class VaultServer:
    def __init__(self, supervisor: Supervisor, folder: Path, port: int) -> None:
        self.address = f"http://{LOOPBACK}:{port}"
        self._port = port
        self._unsealer = Unsealer(self.address, folder / "keys.json")
        self._sealed_on_purpose = False
        folder.mkdir(exist_ok=True)
        config = {
            "storage": {"file": {"path": str(folder / "data")}},
            "listener": {"tcp": {"address": f"{LOOPBACK}:{port}", "tls_disable": True}},
            "api_addr": self.address,
            "disable_clustering": True,
            "disable_mlock": True,
        }
        (folder / "vault.json").write_text(json.dumps(config))
        arguments = [str(servers.require(servers.VAULT).path), "server", "-config", "vault.json"]
        self.process = supervisor.add("vault", ProcessSpec(arguments, self._unseal_and_check, folder=folder))

    @property
    def root_token(self) -> str:
        return self._unsealer.root_token

    def client(self) -> hvac.Client:
        """A client with the root token."""
        return direct_client(self.address, self.root_token)

    def provision(self) -> None:
        """What `postroom vault init` does."""
        provision(self._root)

    def approle_credentials(self) -> tuple[str, str]:
        return approle_credentials(self._root)

    def write_secret(self, mailbox: str, secret: Mapping[str, str]) -> None:
        """As `vault kv put` does, for `<tenant>.<mailbox>`."""
        self._root.write_data(f"{DEFAULT_MOUNT}/data/mailboxes/{mailbox}", data={"data": dict(secret)})

    def read_secret(self, mailbox: str) -> dict[str, str] | None:
        found = self._root.read(f"{DEFAULT_MOUNT}/data/mailboxes/{mailbox}")
        return found["data"]["data"] if isinstance(found, dict) else None

    def seal(self) -> None:
        self._sealed_on_purpose = True
        self._root.sys.seal()

    def unseal(self) -> None:
        self._sealed_on_purpose = False
        self.process.wait_until_ready()

    @cached_property
    def _root(self) -> hvac.Client:
        return self.client()

    def _unseal_and_check(self) -> bool:
        if self._sealed_on_purpose:
            return accepts(LOOPBACK, self._port)
        with suppress(Unavailable):
            self._unsealer.unseal()
        return self._unsealer.is_serving()
