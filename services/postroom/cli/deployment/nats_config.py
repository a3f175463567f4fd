"""`postroom nats-config`: the configuration that NATS needs, in part or whole."""

from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from postroom.cli.output import show
from postroom.contract.errors import Invalid
from postroom.deploy import credentials as stored
from postroom.dev.state import write_private
from postroom.runtime.nats_config import (
    RESERVABLE_BYTES,
    ROUTE_USER,
    Cluster,
    NatsNode,
    Tls,
    from_environment,
    render_nats_config,
)


def nats_config(
    credentials: Annotated[
        Path | None, typer.Option(help="A folder from `postroom setup credentials`. By default, $VARIABLES stand in.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write to this file, which only its owner can read.")] = None,
    store_dir: Annotated[str | None, typer.Option(help="Configure a whole server, with its data here.")] = None,
    name: Annotated[str, typer.Option(help="The server's name, which differs on each node.")] = NatsNode.name,  # type: ignore[assignment]
    listen: Annotated[str, typer.Option(help="The address for clients.")] = NatsNode.listen,
    monitor: Annotated[str, typer.Option(help="The address for health checks.")] = NatsNode.monitor,
    peer: Annotated[list[str] | None, typer.Option(help="HOST:PORT of a node of the cluster. Name each.")] = None,
    cluster_listen: Annotated[str, typer.Option(help="The address for the other nodes.")] = Cluster.listen,
    advertise: Annotated[str | None, typer.Option(help="HOST:PORT by which the other nodes know this one.")] = None,
    tls_cert: Annotated[str | None, typer.Option(help="Require TLS, with the certificate in this file.")] = None,
    tls_key: Annotated[str | None, typer.Option(help="The file of the certificate's key.")] = None,
    tls_ca: Annotated[str | None, typer.Option(help="The file of the CA that signed the other nodes.")] = None,
    encrypt: Annotated[bool, typer.Option("--encrypt", help="Encrypt JetStream's files.")] = False,
    webhooks: Annotated[
        bool, typer.Option("--webhooks", help="With $VARIABLES, add the user of the webhooks service.")
    ] = False,
) -> None:
    """Print the accounts, users and auth callout that an existing NATS must add, or a whole server's configuration.

    Examples:
      postroom nats-config
      postroom nats-config --credentials credentials --output postroom.conf
      postroom nats-config --credentials credentials --store-dir /data --encrypt
    """

    def credential(file: str) -> str:
        if credentials is None:
            raise Invalid("--peer and --encrypt need --credentials.")
        return stored.read_credential(credentials, file)

    has_own_addresses = (name, listen, monitor, cluster_listen) != (
        NatsNode.name,
        NatsNode.listen,
        NatsNode.monitor,
        Cluster.listen,
    )
    if not store_dir and any((has_own_addresses, peer, advertise, tls_cert, tls_key, tls_ca, encrypt)):
        raise Invalid("These options configure a whole server, so they need --store-dir.")
    if any((tls_cert, tls_key, tls_ca)) and not (tls_cert and tls_key):
        raise Invalid("TLS needs both --tls-cert and --tls-key.")
    tls = Tls(tls_cert, tls_key, tls_ca) if tls_cert and tls_key else None
    cluster = key = previous_key = None
    if peer:
        password = credential(stored.nats_password(ROUTE_USER))
        routes = [f"nats://{ROUTE_USER}:{quote(password, safe='')}@{address}" for address in peer]
        cluster = Cluster(routes, password, listen=cluster_listen, advertise=advertise, tls=tls)
    if encrypt:
        key = credential(stored.ENCRYPTION_KEY)
        if credentials and (credentials / stored.PREVIOUS_ENCRYPTION_KEY).exists():
            if peer:  # NATS would convert the streams but not its Raft logs, and then start with neither key.
                raise Invalid(
                    f"Only a single node can move its files to a new key. Remove {stored.PREVIOUS_ENCRYPTION_KEY}, "
                    "and replace the cluster's volumes one at a time, as docs/helm.md says."
                )
            previous_key = credential(stored.PREVIOUS_ENCRYPTION_KEY)
    server = None
    if store_dir:
        server = NatsNode(store_dir, listen, monitor, name, cluster, tls, key, previous_key, RESERVABLE_BYTES)
    passwords = stored.nats_credentials(credentials) if credentials else from_environment(webhooks=webhooks)
    text = render_nats_config(server, passwords)
    if output:
        write_private(output, text)
        show({"file": str(output)}, f"Wrote {output}.")
    else:
        show({"config": text}, text.rstrip())
