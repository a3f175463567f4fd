"""The TLS settings of every connection that Postroom makes. Certificates and host names are always verified."""

import logging
import ssl
from functools import cache
from pathlib import Path

from nats.aio.client import Client

from postroom.contract.errors import Invalid


@cache  # A context costs a tenth of a second and most of a megabyte.
def trusting(ca_file: Path | None) -> ssl.SSLContext:
    """A context that trusts the system's authorities, and those in `ca_file` beside them."""
    if not ca_file:
        return ssl.create_default_context()
    context = trusting_only(ca_file)
    context.load_default_certs()
    return context


def trusting_only(ca_file: Path) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise Invalid(f"{ca_file} is not a readable PEM file of CA certificates: {error.strerror}.") from None
    # Python 3.13 turns this on, and then refuses a CA with no keyUsage, such as `openssl req -x509` makes.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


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
