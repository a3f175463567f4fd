"""An OAuth2 grant, as read from the fields that Vault holds, and what is known of the two large providers.

No error repeats a field's value.
"""

import contextlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self
from urllib.parse import urlencode, urlsplit

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from postroom.contract.errors import Invalid
from postroom.runtime.oidc import code_challenge

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_DIRECTORY = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}")
_MAX_FIELD = 16_384
_ASSERTION_SECONDS = 600


@dataclass(frozen=True)
class Preset:
    """A URL may hold `{directory}`."""

    authorize_url: str = ""
    token_url: str = ""
    scope: str = ""
    application_scope: str | None = ""
    """For the client-credentials grant. None if the provider has no such grant."""
    email_url: str = ""
    redirect_host: str = "127.0.0.1"  # RFC 8252 §7.3
    consent: Mapping[str, str] = field(default_factory=dict)
    """What makes the provider give a refresh token."""


_ENTRA = "https://login.microsoftonline.com/{directory}/oauth2/v2.0"
_GRAPH = "https://graph.microsoft.com"
_IMAP_SCOPE = "offline_access https://outlook.office.com/IMAP.AccessAsUser.All"
PRESETS = {
    "google": Preset(
        authorize_url="https://accounts.google.com/o/oauth2/v2/auth",
        token_url="https://oauth2.googleapis.com/token",
        scope="https://mail.google.com/",
        application_scope=None,
        email_url="imaps://imap.gmail.com smtps://smtp.gmail.com",
        consent={"access_type": "offline", "prompt": "consent"},
    ),
    "microsoft": Preset(
        authorize_url=f"{_ENTRA}/authorize",
        token_url=f"{_ENTRA}/token",
        scope=f"{_IMAP_SCOPE} https://outlook.office.com/SMTP.Send",
        application_scope="https://outlook.office365.com/.default",
        email_url="imaps://outlook.office365.com smtp://smtp.office365.com",
        redirect_host="localhost",  # Entra's portal takes no other host with http.
    ),
}


def grant_path(target: str) -> str:
    """`target` is a mailbox, or a tenant whose mailboxes share the grant."""
    return f"grants/{target}"


def application_path(name: str) -> str:
    return f"applications/{name}"


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in _LOOPBACK


def checked_url(name: str, url: str) -> str:
    try:
        parts = urlsplit(url)
        is_plain = parts.hostname and parts.port != 0 and "@" not in parts.netloc and re.fullmatch("[!-~]+", url)
        if is_plain and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))):
            return url
    except ValueError:
        pass
    raise Invalid(f"{name} must be an https:// URL with no login in it.")


@dataclass(frozen=True)
class OAuthGrant:
    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    refresh_token: str = field(default="", repr=False)
    """Without one or a private key, the grant is of client credentials."""
    private_key: str = field(default="", repr=False)
    """A Google service account's, whose address is then the `client_id`."""
    provider: str = ""
    directory: str = ""
    """Microsoft's tenant id or domain."""
    token_url: str = ""
    scope: str = ""
    graph_scope: str = ""
    """For a second token, which sends through Microsoft Graph. Without it, no secret can get one from this grant."""
    client_auth: str = ""
    """`post`, the default, gives the client's secret in the form, and `basic` in a header."""
    link: str = ""
    """Set if it came through a connect link. The secret that came with it has the same in its `email_link`."""
    application: str = ""
    """The operator's application by which the owner signed in there. It holds the `client_secret`."""

    @classmethod
    def parse(cls, stored: Mapping[str, object]) -> Self:
        given = {name.strip("\ufeff ").lower(): value for name, value in stored.items() if value is not None}
        values = {}
        for name in (each.name for each in fields(cls)):
            value = given.get(name, "")
            if not isinstance(value, str) or len(value) > _MAX_FIELD:
                raise Invalid(f"The grant's {name} must be text of at most {_MAX_FIELD} characters.")
            value = value.removeprefix("\ufeff").strip()
            values[name] = value.lower() if name in ("provider", "client_auth") else value
        return cls(**values)

    def __post_init__(self) -> None:
        if self.provider and self.provider not in PRESETS:
            raise Invalid(f"The grant's provider must be {' or '.join(PRESETS)}. For another, give token_url.")
        if not self.client_id:
            raise Invalid("The grant has no client_id.")
        if self.client_auth not in ("", "post", "basic"):
            raise Invalid("The grant's client_auth must be post or basic.")
        if self.directory and not _DIRECTORY.fullmatch(self.directory):
            raise Invalid("The grant's directory must be a Microsoft tenant's id or domain.")
        if not (self.provider or self.token_url):
            raise Invalid("The grant names neither a provider nor a token_url.")
        checked_url("The grant's token_url", self.endpoint)

    @property
    def preset(self) -> Preset:
        return PRESETS.get(self.provider) or Preset()

    @property
    def endpoint(self) -> str:
        return self.token_url or self.in_directory(self.preset.token_url)

    @property
    def is_from_tenant(self) -> bool:
        """Whether a tenant named its token endpoint."""
        return bool(self.link and not self.application)

    def in_directory(self, url: str) -> str:
        return url.format(directory=self.directory or "common")

    def stored(self) -> dict[str, str]:
        return {name: value for name in (each.name for each in fields(self)) if (value := getattr(self, name))}

    def consent_url(self, authorize_url: str, redirect: str, state: str, verifier: str, login: str) -> str:
        """Where a person signs in, for a code that only the holder of `verifier` can trade (RFC 7636)."""
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": redirect,
            "scope": f"{self.scope or self.preset.scope} {self.graph_scope}".strip(),
            "state": state,
            **code_challenge(verifier),
            "login_hint": login,
            **self.preset.consent,
        }
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{authorize_url}{'&' if '?' in authorize_url else '?'}{given}"

    def code_request(self, code: str, redirect: str, verifier: str) -> dict[str, str]:
        """The form that trades a consent for tokens."""
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect, "code_verifier": verifier}
        return form | ({"scope": self.scope} if self.graph_scope else {})  # A token is for only one of two resources.

    def token_request(self, login: str = "") -> dict[str, str]:
        """The form that asks for an access token. A service account's token is for one `login`."""
        if self.private_key:
            return {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": self._assertion(login)}
        if self.refresh_token:  # RFC 6749 §6: with no scope, it is that of the consent.
            form = {"grant_type": "refresh_token", "refresh_token": self.refresh_token}
            scope = self.scope or (self.preset.scope if self.provider == "microsoft" else "")
        elif self.preset.application_scope is None:
            raise Invalid(f"The grant has no refresh_token, and {self.provider} has no client-credentials grant.")
        elif not self.client_secret:
            raise Invalid("The grant has neither a refresh_token nor a client_secret.")
        elif self.provider == "microsoft" and not (self.directory or self.token_url):
            raise Invalid("Microsoft's client-credentials grant needs the directory: your tenant's id.")
        else:
            form, scope = {"grant_type": "client_credentials"}, self.scope or self.preset.application_scope
        return form | ({"scope": scope} if scope else {})

    def for_graph(self, *, delegated: bool, shared_mailbox: bool) -> Self:
        """With the scopes to read by IMAP and send through Graph, where none are given."""
        rights = (f"{_GRAPH}/{right}{'.Shared' * shared_mailbox}" for right in ("Mail.ReadWrite", "Mail.Send"))
        graph_scope = self.graph_scope or (" ".join(rights) if delegated else f"{_GRAPH}/.default")
        return replace(self, scope=self.scope or (_IMAP_SCOPE if delegated else ""), graph_scope=graph_scope)

    def graph_token_request(self) -> dict[str, str]:
        if not self.graph_scope:
            raise Invalid("The grant has no graph_scope. Store it again with `postroom secret oauth --graph`.")
        return self.token_request() | {"scope": self.graph_scope}

    def _assertion(self, login: str) -> str:
        """RFC 7523 §3."""
        now = int(time.time())
        claims = {"iss": self.client_id, "sub": login, "aud": self.endpoint, "scope": self.scope or self.preset.scope}
        return jwt.encode(claims | {"iat": now, "exp": now + _ASSERTION_SECONDS}, self._key, "RS256")

    @cached_property
    def _key(self) -> rsa.RSAPrivateKey:
        pem = self.private_key.replace("\\n", "\n")  # As it is when copied out of the JSON file.
        with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
            if isinstance(key := serialization.load_pem_private_key(pem.encode(), None), rsa.RSAPrivateKey):
                return key
        raise Invalid("The grant's private_key is not an RSA key in PEM, without a passphrase.")
