"""The TLS settings for a connection to NATS, the same for a service and a client."""

import logging
import ssl
from pathlib import Path

from nats.aio.client import Client

from postroom.runtime.tls import trusting_only


def nats_tls(ca_file: Path | None) -> ssl.SSLContext | None:
    """With no private CA, nats-py makes its own context if the server asks for TLS."""
    logging.getLogger("asyncio").addFilter(_is_not_eof_warning)
    return trusting_only(ca_file) if ca_file else None


def _is_not_eof_warning(record: logging.LogRecord) -> bool:
    # nats-py starts TLS without telling its stream, so asyncio warns of this at the end of every connection.
    return not str(record.msg).startswith("returning true from eof_received()")


def certificate_expiry(client: Client) -> float | None:
    """When the certificate of the server ends, in seconds since the epoch. nats-py keeps its socket private."""
    writer = getattr(client._transport, "_io_writer", None)
    certificate = writer.get_extra_info("peercert") if writer and client.is_connected else None
    return ssl.cert_time_to_seconds(certificate["notAfter"]) if certificate else None
