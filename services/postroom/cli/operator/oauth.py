"""`postroom secret oauth`: get a mailbox's first OAuth2 token, try it, and store the grant for the leases service."""

from dataclasses import replace
from typing import Annotated

import typer

from postroom.cli import output
from postroom.cli.deployment.vault import VaultAccess
from postroom.cli.operator.logins import provider_tls
from postroom.cli.operator.new_secret import (
    GRAPH_URL,
    ClientCredentials,
    Directory,
    SendLogin,
    ServiceAccount,
    SignInOptions,
    TokenUrl,
    ask_hidden,
    by_grant,
    check_graph_url,
    service_account_grant,
)
from postroom.cli.operator.secret import NoTest, announce, store_tested
from postroom.client.settings import ClientSettings
from postroom.contract.errors import Invalid
from postroom.contract.ids import MailboxRef
from postroom.leases.oauth_grant import OAuthGrant, grant_path


async def oauth(
    mailbox: Annotated[str, typer.Argument(help="<tenant>.<mailbox>")],
    login: Annotated[str, typer.Option(help="The mailbox's login, usually its address.")],
    client_id: Annotated[str, typer.Option(help="Your application's id at the provider.")] = "",
    provider: Annotated[str, typer.Option(help="google or microsoft. For another, give the URLs.")] = "",
    directory: Directory = "",
    client_credentials: ClientCredentials = False,
    service_account: ServiceAccount = None,
    graph: Annotated[bool, typer.Option("--graph", help="Send through Microsoft Graph, not SMTP.")] = False,
    graph_scope: Annotated[str, typer.Option(help="The scopes of the token for Graph.")] = "",
    send_login: SendLogin = "",
    shared: Annotated[bool, typer.Option("--shared", help="Store the grant for the whole tenant.")] = False,
    public: Annotated[bool, typer.Option("--public", help="The application has no client secret.")] = False,
    url: Annotated[str, typer.Option(help="IMAP and SMTP URLs. Default: the provider's.")] = "",
    authorize_url: Annotated[str, typer.Option(help="The authorization endpoint.")] = "",
    token_url: TokenUrl = "",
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
      postroom secret oauth acme.support --provider microsoft --login support@acme.test --client-id ID --public --graph
      postroom secret oauth acme.support --login support@acme.test --service-account key.json --shared
    """
    settings, ref = ClientSettings.load(), MailboxRef.parse(mailbox.strip().lower())
    vault, tls = VaultAccess.find(settings), provider_tls(settings)
    application = {"provider": provider, "directory": directory, "client_id": client_id, "client_auth": client_auth}
    if service_account:
        grant = replace(service_account_grant(service_account), scope=scope)
    elif client_id:
        grant = OAuthGrant.parse(application | {"token_url": token_url, "scope": scope, "graph_scope": graph_scope})
    else:
        raise Invalid("Give the application's --client-id, or a --service-account.")
    if (mechanism := mechanism.strip().lower()) not in ("xoauth2", "oauthbearer"):
        raise Invalid("--mechanism must be xoauth2 or oauthbearer.")
    if graph:
        check_graph_url(url := url or GRAPH_URL)
    if not (url := url or grant.preset.email_url):
        raise Invalid("Without --provider, give the mail servers in --url.")
    sign_in = None
    if not (client_credentials or service_account):
        sign_in = SignInOptions(authorize_url or grant.in_directory(grant.preset.authorize_url), port)
    if not (public or service_account):
        grant = replace(grant, client_secret=ask_hidden("Client secret").strip())

    new = await by_grant(grant, url, login, send_login, tls, sign_in, mechanism)
    version = await store_tested(vault, ref, new, test=not no_test, shared=shared)
    path = grant_path(ref.tenant if shared else str(ref))
    result = {"mailbox": str(ref), "grant": path, "version": version, "tested": not no_test}
    text = f"Stored the grant at {vault.mount}/{path}, and version {version} of the secret of {ref}."
    output.show(result | {"announced": await announce(ref)}, text)
