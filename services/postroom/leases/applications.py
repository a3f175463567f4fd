"""The operator's OAuth2 applications, by which a mailbox's owner signs in at a connect link. They are kept in Vault."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from postroom.contract.errors import Invalid
from postroom.contract.ids import is_id
from postroom.leases.oauth_grant import PRESETS, OAuthGrant, application_path, checked_url
from postroom.leases.vault_session import VaultSession
from postroom.runtime.logs import log
from postroom.runtime.secret import NoSecret, parse_auth, parse_urls


@dataclass(frozen=True)
class Application:
    name: str
    label: str
    grant: OAuthGrant
    """With no refresh token yet."""
    authorize_url: str
    email_url: str
    email_auth: str

    @classmethod
    def parse(cls, name: str, stored: Mapping[str, object]) -> Self:
        """One that is named after a known provider needs only its `client_id` and `client_secret`."""
        fields = {key.strip().lower(): str(value).strip() for key, value in stored.items() if value is not None}
        grant = OAuthGrant.parse({"provider": name if name in PRESETS else "", **fields, "application": name})
        email_url = fields.get("email_url") or grant.preset.email_url
        email_auth = fields.get("email_auth") or "xoauth2"
        try:
            parse_auth({"email_auth": email_auth})
            if parse_urls(email_url).graph:
                grant = grant.for_graph(delegated=True, shared_mailbox=False)
        except NoSecret as error:
            raise Invalid(str(error)) from None
        authorize_url = fields.get("authorize_url") or grant.in_directory(grant.preset.authorize_url)
        label = fields.get("label") or name.title()
        grant = replace(grant, refresh_token="", private_key="")
        return cls(name, label, grant, checked_url("authorize_url", authorize_url), email_url, email_auth)


async def read_application(vault: VaultSession, name: str) -> Application | None:
    """None if there is none that can be used."""
    if not (is_id(name) and (stored := await vault.read(application_path(name)))):
        return None
    try:
        return Application.parse(name, stored.fields)
    except Invalid as error:
        log.warning("an oauth2 application is not offered", application=name, cause=error.message)
        return None


async def read_applications(vault: VaultSession) -> list[Application]:
    return [found for name in await vault.names("applications") if (found := await read_application(vault, name))]
