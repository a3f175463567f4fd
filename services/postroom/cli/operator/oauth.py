"""`postroom secret oauth`: get a mailbox's first OAuth2 token, try it, and store the grant for the leases service."""

import asyncio
from dataclasses import replace
from typing import Annotated

import typer

from postroom.cli import output
from postroom.cli.deployment.vault import VaultAccess
from postroom.cli.operator.consent import consent
from postroom.cli.operator.logins import provider_tls, try_logins
from postroom.cli.operator.secret import NoTest, announce, ask_hidden, checked
from postroom.client.settings import ClientSettings
from postroom.contract.errors import Invalid
from postroom.contract.ids import MailboxRef
from postroom.leases import token_endpoint
from postroom.leases.oauth_grant import OAuthGrant, checked_url, grant_path
from postroom.runtime.secret import secret_path


async def oauth(
    mailbox: Annotated[str, typer.Argument(help="<tenant>.<mailbox>")],
    login: Annotated[str, typer.Option(help="The mailbox's login, usually its address.")],
    client_id: Annotated[str, typer.Option(help="Your application's id at the provider.")],
    provider: Annotated[str, typer.Option(help="google or microsoft. For another, give the URLs.")] = "",
    directory: Annotated[str, typer.Option(help="Microsoft's tenant id.")] = "",
    client_credentials: Annotated[
        bool, typer.Option("--client-credentials", help="Use the application's own rights, with no sign-in.")
    ] = False,
    shared: Annotated[bool, typer.Option("--shared", help="Store the grant for the whole tenant.")] = False,
    public: Annotated[bool, typer.Option("--public", help="The application has no client secret.")] = False,
    url: Annotated[str, typer.Option(help="IMAP and SMTP URLs. Default: the provider's.")] = "",
    authorize_url: Annotated[str, typer.Option(help="The authorization endpoint.")] = "",
    token_url: Annotated[str, typer.Option(help="The token endpoint.")] = "",
    scope: Annotated[str, typer.Option(help="Scopes, with spaces between them.")] = "",
    client_auth: Annotated[str, typer.Option(help="How the client's secret is given: post or basic.")] = "post",
    mechanism: Annotated[str, typer.Option(help="xoauth2 or oauthbearer.")] = "xoauth2",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The redirect's port. Default: any free one.")] = 0,
    no_test: NoTest = False,
) -> None:
    """Get an OAuth2 grant, try it, and store it where only the leases service reads it.

    It asks for the application's client secret, or reads it from standard input. It uses your own VAULT_ADDR and
    VAULT_TOKEN.

    Examples:
      postroom secret oauth acme.support --provider google --login support@acme.test --client-id ID
      postroom secret oauth acme.support --provider microsoft --login support@acme.test --client-id ID --public
    """
    settings, ref = ClientSettings.load(), MailboxRef.parse(mailbox.strip().lower())
    vault, tls = VaultAccess.find(settings), provider_tls(settings)
    application = {"provider": provider, "directory": directory, "client_id": client_id, "client_auth": client_auth}
    grant = OAuthGrant.parse(application | {"token_url": token_url, "scope": scope})
    if (mechanism := mechanism.strip().lower()) not in ("xoauth2", "oauthbearer"):
        raise Invalid("--mechanism must be xoauth2 or oauthbearer.")
    if not (url := url or grant.preset.email_url):
        raise Invalid("Without --provider, give the mail servers in --url.")
    checked(url, login, "a token", email_auth=mechanism)  # Before anybody is asked to sign in.
    if not client_credentials:
        authorize_url = checked_url("--authorize-url", authorize_url or grant.in_directory(grant.preset.authorize_url))
    if not public:
        grant = replace(grant, client_secret=ask_hidden("Client secret").strip())

    form = grant.token_request() if client_credentials else await consent(grant, authorize_url, login, port)
    given = await token_endpoint.request_tokens(grant, form, tls)
    if not client_credentials:
        if given.refresh is None:
            raise Invalid("The provider gave no refresh token, so nothing was stored. Add offline_access to --scope.")
        grant = replace(grant, refresh_token=given.refresh)
    fields, secret = checked(url, login, given.usable(), email_auth=mechanism, email_expires=given.expires.isoformat())
    if not no_test:
        await try_logins(secret, tls)

    path = grant_path(ref.tenant if shared else str(ref))
    await asyncio.to_thread(vault.write, path, grant.stored())
    version = await asyncio.to_thread(vault.write, secret_path(ref), fields)
    result = {"mailbox": str(ref), "grant": path, "version": version, "tested": not no_test}
    text = f"Stored the grant at {vault.mount}/{path}, and version {version} of the secret of {ref}."
    output.show(result | {"announced": await announce(ref)}, text)
