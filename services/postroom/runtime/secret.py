"""A mailbox's secret, as read from the fields that Vault holds.

No error repeats a field's value: people put passwords in URLs, and swap the two fields.
"""

import hashlib
import ipaddress
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from postroom.contract.addresses import normal_address, normal_domain
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import MailboxRef

Security = Literal["tls", "starttls", "none"]
Auth = Literal["password", "xoauth2", "oauthbearer"]

SCHEMES: dict[str, tuple[int, Security]] = {
    "imaps": (993, "tls"),
    "imap": (143, "starttls"),
    "imap+insecure": (143, "none"),
    "smtps": (465, "tls"),
    "smtp": (587, "starttls"),
    "smtp+insecure": (25, "none"),
    "graph": (443, "tls"),
}
_AUTHS: dict[str, Auth] = {"": "password", "password": "password", "xoauth2": "xoauth2", "oauthbearer": "oauthbearer"}
LINK_FIELD = "email_link"
"""Set in a secret that came through a connect link. It marks the hosts as a tenant's, and names the secret's grant."""
_SALT = secrets.token_bytes(16)
_MAX_FIELD = 16_384
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


class NoSecret(Exception):
    """The secret is missing or cannot be used. The text is the cause."""


@dataclass(frozen=True, slots=True)
class Server:
    host: str
    port: int
    security: Security
    is_from_tenant: bool = False
    """Whether it is dialled only within the operator's rules for hosts."""

    @property
    def uses_tls(self) -> bool:
        return self.security != "none"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Login:
    server: Server
    user: str
    password: str = field(repr=False)
    auth: Auth | Literal["none", "graph"]
    """`none` is for an SMTP relay that asks for no login. With `graph`, the server is Microsoft Graph."""

    def digest(self, *, with_password: bool = True) -> bytes:
        """Tells logins apart within this process, and may be kept where the password may not."""
        return hashlib.blake2s(repr((self, self.password * with_password)).encode(), key=_SALT).digest()


class Urls(NamedTuple):
    """What an `email_url` says."""

    imap: Server
    smtp: Server | None = None
    graph: Server | None = None
    envelope_from: str | None = None
    is_relay: bool = False
    """Whether the SMTP server is used with no login."""


@dataclass(frozen=True, slots=True)
class Secret:
    imap: Server
    smtp: Server | None
    """None for a mailbox that only reads, or that sends through Microsoft Graph."""
    login: str
    password: str = field(repr=False)
    """With OAuth2, the access token."""
    auth: Auth = "password"
    version: int = 0
    envelope_from: str | None = None
    """The `?from=` of the SMTP URL."""
    transport_login: Login | None = None
    """None for a mailbox that only reads."""
    transport_error: str | None = None
    """Why that login cannot be used now, though IMAP's can."""

    @property
    def imap_login(self) -> Login:
        return Login(self.imap, self.login, self.password, self.auth)

    def check_can_send(self, mailbox: Mailbox) -> None:
        if self.transport_error:
            raise NoSecret(self.transport_error)
        self.check_from(mailbox)

    def check_from(self, mailbox: Mailbox) -> None:
        if self.envelope_from and not mailbox.owns(self.envelope_from):
            raise NoSecret("The ?from= in email_url is neither the mailbox's address nor one of its aliases.")


def secret_path(mailbox: MailboxRef) -> str:
    return f"mailboxes/{mailbox}"


def text_fields(stored: Mapping[str, object]) -> dict[str, str]:
    """The `email_*` fields, without what an editor or `echo` leaves around a value."""
    fields = {}
    for key, value in stored.items():
        if (name := key.strip("\ufeff ").lower()).startswith("email_") and value is not None:
            if not isinstance(value, str) or len(value) > _MAX_FIELD:
                raise NoSecret(f"{name[:40]} must be text of at most {_MAX_FIELD} characters.")
            fields[name] = value.removeprefix("\ufeff").strip("\r\n")
    return fields


def parse_secret(stored: Mapping[str, object], version: int = 0) -> Secret:
    fields = text_fields(stored)
    for name in ("email_url", "email_token"):
        if not fields.get(name, "").strip():
            raise NoSecret(f"The secret has no {name}.")
    urls, auth = parse_urls(fields["email_url"], is_from_tenant=LINK_FIELD in fields), parse_auth(fields)
    login, colon, password = fields["email_token"].partition(":")
    for name in ("email_token", "email_smtp_token", "email_graph_token"):
        if _CONTROL.search(fields.get(name, "")):
            raise NoSecret(f"{name} holds a line break or another control character.")
    cause = fields.get("email_error") or "The leases service has not fetched one yet."
    if auth != "password" and (not password or token_expiry(fields) < datetime.now(UTC)):
        raise NoSecret(f"There is no live OAuth2 access token. {cause}")
    if not (colon and login.strip() and password):
        raise NoSecret("email_token must be login:password.")
    sending = _transport_login(urls, fields, Login(urls.imap, login.strip(), password, auth))
    error = f"There is no access token for Graph. {cause}" if urls.graph and not _graph_token(fields) else None
    return Secret(urls.imap, urls.smtp, login.strip(), password, auth, version, urls.envelope_from, sending, error)


def _transport_login(urls: Urls, fields: Mapping[str, str], imap: Login) -> Login | None:
    if urls.graph:
        if imap.auth == "password":
            raise NoSecret("Microsoft Graph takes no password. Store a grant with `postroom secret oauth --graph`.")
        return Login(urls.graph, imap.user, _graph_token(fields), "graph")
    if urls.smtp is None:
        return None
    if urls.is_relay:
        return Login(urls.smtp, "", "", "none")
    user, colon, password = fields.get("email_smtp_token", "").partition(":")
    if not colon:  # A shared mailbox at Microsoft sends as its delegate, with the same token.
        return Login(urls.smtp, user.strip() or imap.user, imap.password, imap.auth)
    if not (user.strip() and password):
        raise NoSecret("email_smtp_token must be login:password, or a login alone.")
    return Login(urls.smtp, user.strip(), password, "password")


def _graph_token(fields: Mapping[str, str]) -> str:
    token = fields.get("email_graph_token", "").strip()
    return token if re.fullmatch("[!-~]+", token) else ""


def parse_auth(fields: Mapping[str, str]) -> Auth:
    if (auth := _AUTHS.get(fields.get("email_auth", "").strip().lower())) is None:
        raise NoSecret("email_auth must be password, xoauth2 or oauthbearer.")
    return auth


def token_expiry(fields: Mapping[str, str]) -> datetime:
    """When the access token ends. One that the leases service did not write has no known end."""
    try:
        return datetime.fromisoformat(fields["email_expires"]).astimezone(UTC)
    except (KeyError, ValueError, OverflowError):
        return datetime.max.replace(tzinfo=UTC)


def parse_urls(text: str, *, is_from_tenant: bool = False) -> Urls:
    urls = [url for url in re.split(r"[\s,;]+", text) if url]
    if len(urls) == 1 and "://" not in urls[0]:
        if re.fullmatch(r"[^:]+:\d+", urls[0]):
            raise NoSecret("email_url is a host with a port, which could be IMAP's or SMTP's. Write imaps://host:port.")
        host = _host(urls[0].removeprefix("[").removesuffix("]"))
        return Urls(Server(host, *SCHEMES["imaps"], is_from_tenant), Server(host, *SCHEMES["smtp"], is_from_tenant))
    servers: dict[str, Server] = {}
    options: dict[str, str] = {}
    for url in urls:
        protocol, server, query = _url(url, is_from_tenant)
        if servers.setdefault(protocol, server) != server:
            raise NoSecret(f"email_url names two {protocol.upper()} servers. Keep one.")
        for option in re.split(r"&(?=(?:from|auth)=)", query, flags=re.IGNORECASE) if query else ():
            name, _, value = option.partition("=")
            if protocol != "smtp" or not (name.lower() == "from" or option.lower() == "auth=none"):
                raise NoSecret("The only options in email_url are ?from= and ?auth=none, on the SMTP URL.")
            options[name.lower()] = value
    if "imap" not in servers:
        raise NoSecret("email_url names no IMAP server. Add one, such as imaps://mail.example.com.")
    if "smtp" in servers and "graph" in servers:
        raise NoSecret("email_url names both an SMTP server and Graph. Keep the one that is to send.")
    envelope_from = _envelope_from(options["from"]) if "from" in options else None
    return Urls(servers["imap"], servers.get("smtp"), servers.get("graph"), envelope_from, "auth" in options)


def _url(url: str, is_from_tenant: bool) -> tuple[str, Server, str]:
    try:
        parts = urlsplit(url)
        if parts.scheme not in SCHEMES or "://" not in url:
            raise NoSecret(f"email_url must be one bare host, or URLs that start with {'://, '.join(SCHEMES)}://.")
        if "@" in parts.netloc:
            raise NoSecret("email_url holds a login. Put the login and the password in email_token.")
        port = parts.port
    except ValueError:
        raise NoSecret("email_url has a URL with a malformed host or port.") from None
    if parts.path.strip("/") or parts.fragment or port == 0:
        raise NoSecret("A URL in email_url is a scheme, a host and optionally a port from 1 to 65535, with no path.")
    usual_port, security = SCHEMES[parts.scheme]
    protocol = parts.scheme.partition("+")[0].removesuffix("s")
    return protocol, Server(_host(parts.hostname or ""), port or usual_port, security, is_from_tenant), parts.query


def _host(text: str) -> str:
    try:
        return str(ipaddress.IPv6Address(text)) if ":" in text else normal_domain(text)
    except ValueError:
        raise NoSecret("email_url has something that is not a host name where one belongs.") from None


def _envelope_from(value: str) -> str:
    try:
        return normal_address(unquote(value))  # Not as a form: a plus sign in an address is no space.
    except ValueError:
        raise NoSecret("The ?from= in email_url is not a plain address.") from None
