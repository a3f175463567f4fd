"""Make a mailbox's secret from what an operator gives: passwords, a sign-in, or a service account's key.

A credential comes from the terminal, standard input or a file, and is never an argument.
"""

import getpass
import json
import ssl
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import typer

from postroom.cli import output
from postroom.cli.deployment.vault import VaultAccess
from postroom.cli.operator.consent import consent
from postroom.client.settings import as_text, read_text
from postroom.contract.errors import Invalid, TooLarge
from postroom.contract.ids import MailboxRef
from postroom.leases.oauth_grant import OAuthGrant, checked_url, grant_path
from postroom.leases.token_endpoint import first_tokens
from postroom.runtime.hosts import HostRules
from postroom.runtime.secret import NoSecret, Secret, Urls, parse_secret, parse_urls, secret_path

SendLogin = Annotated[
    str, typer.Option(help="The login that sends, if it is another: a relay's, or a shared mailbox's delegate.")
]
ServiceAccount = Annotated[Path | None, typer.Option(help="The JSON key of a Google service account.")]
Directory = Annotated[str, typer.Option(help="Microsoft's tenant id.")]
ClientCredentials = Annotated[
    bool, typer.Option("--client-credentials", help="Use the application's own rights, with no sign-in.")
]
TokenUrl = Annotated[str, typer.Option(help="The token endpoint, if it is not the provider's usual one.")]

GRAPH_URL = "imaps://outlook.office365.com graph://graph.microsoft.com"
_MAX_INPUT = 16 * 2**20


@dataclass(frozen=True)
class NewSecret:
    fields: dict[str, str] = field(repr=False)
    secret: Secret
    """What a service will read from the fields."""
    grant: OAuthGrant | None = None

    def store(self, vault: VaultAccess, mailbox: MailboxRef, *, shared: bool = False) -> int:
        """Returns the secret's version. A `shared` grant is stored for the whole tenant."""
        if self.grant:
            vault.write(grant_path(mailbox.tenant if shared else str(mailbox)), self.grant.stored())
        return vault.write(secret_path(mailbox), self.fields)


def checked(email_url: str, login: str, password: str, smtp_token: str = "", **more: str) -> NewSecret:
    if ":" in login:
        raise Invalid("A login cannot hold a colon, since email_token is cut at the first one.")
    if not (login.strip() and password):
        raise Invalid(f"The {'password' if login.strip() else 'login'} is empty.")
    fields = {"email_url": email_url.strip(), "email_token": f"{login.strip()}:{password}"}
    fields |= more | ({"email_smtp_token": smtp_token} if smtp_token else {})
    try:
        return NewSecret(fields, parse_secret(fields))
    except NoSecret as error:
        raise Invalid(str(error)) from None


@dataclass(frozen=True)
class LoginOptions:
    """The options by which `secret set` and `mailbox add` choose how a mailbox logs in."""

    send_login: SendLogin = ""
    service_account: ServiceAccount = None
    graph: Annotated[
        str, typer.Option("--graph", metavar="CLIENT_ID", help="Send through Microsoft Graph, as this application.")
    ] = ""
    directory: Directory = ""
    client_credentials: ClientCredentials = False
    token_url: TokenUrl = ""

    def __post_init__(self) -> None:
        if self.service_account and self.graph:
            raise Invalid("--service-account is for Google, and --graph for Microsoft. Give one.")
        if (self.directory or self.client_credentials or self.token_url) and not self.graph:
            raise Invalid("--directory, --client-credentials and --token-url go with --graph.")

    @property
    def uses_grant(self) -> bool:
        return bool(self.service_account or self.graph)

    async def obtain(self, url: str, login: str, tls: ssl.SSLContext) -> NewSecret:
        """With a grant, an empty `url` means the provider's servers."""
        if self.service_account:
            grant = service_account_grant(self.service_account)
            return await by_grant(grant, url or grant.preset.email_url, login, self.send_login, tls)
        if not self.graph:
            return by_password(url, login, self.send_login)
        application = {"client_id": self.graph, "directory": self.directory, "token_url": self.token_url}
        grant = OAuthGrant.parse({"provider": "microsoft", **application})
        sign_in = None if self.client_credentials else SignInOptions(grant.endpoint.removesuffix("token") + "authorize")
        check_graph_url(url := url or GRAPH_URL)
        grant = replace(grant, client_secret=ask_hidden("Client secret (none for a public application)").strip())
        return await by_grant(grant, url, login, self.send_login, tls, sign_in)


@dataclass(frozen=True)
class SignInOptions:
    authorize_url: str
    port: int = 0


def by_password(url: str, login: str, send_login: str) -> NewSecret:
    prompts = [f"Password of {output.one_line(login)}"]
    if send_login := _other_login(send_login, login):
        if (urls := _urls(url)).smtp is None or urls.is_relay:
            raise Invalid("--send-login needs an SMTP URL without ?auth=none.")
        prompts.append(f"Password of {output.one_line(send_login)} (none if it is the same)")
    password, *other = _ask_hidden(prompts)
    return checked(url, login, password, ":".join(filter(None, [send_login, *other])))


async def by_grant(
    grant: OAuthGrant,
    url: str,
    login: str,
    send_login: str,
    tls: ssl.SSLContext,
    sign_in: SignInOptions | None = None,
    mechanism: str = "xoauth2",
) -> NewSecret:
    """Get the first tokens. With no `sign_in`, the application uses its own rights."""
    login, delegate = login.strip(), _other_login(send_login, login)
    fields = {"email_auth": mechanism}
    checked(url, login, "a token", **fields)  # Before anybody is asked to sign in.
    if graph := _urls(url).graph:
        grant = grant.for_graph(delegated=sign_in is not None, shared_mailbox=bool(delegate))
    if sign_in:
        authorize_url = checked_url("--authorize-url", sign_in.authorize_url)
        form = await consent(grant, authorize_url, delegate or login, sign_in.port)
    else:
        form = grant.token_request(login)
    grant, access, more = await first_tokens(grant, form, tls, HostRules(), for_graph=bool(graph))
    return replace(checked(url, login, access, "" if graph else delegate, **fields, **more), grant=grant)


def service_account_grant(file: Path) -> OAuthGrant:
    try:
        key = json.loads(read_text(file))
        fields = {"client_id": key["client_email"], "private_key": key["private_key"]}
        fields["token_url"] = key.get("token_uri")
    except json.JSONDecodeError as error:
        raise Invalid(f"{file}:{error.lineno}: not JSON: {error.msg}. Give the key file as Google made it.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Invalid(f"{file} is not a service account's key: JSON with client_email and private_key.") from None
    return OAuthGrant.parse({"provider": "google", **fields})


def check_graph_url(url: str) -> None:
    if not _urls(url).graph:
        raise Invalid(f'With --graph, --url names Graph in place of SMTP, as in "{GRAPH_URL}".')


def read_stdin() -> str:
    data = sys.stdin.buffer.read(_MAX_INPUT + 1)
    if len(data) > _MAX_INPUT:
        raise TooLarge(f"Standard input is larger than {_MAX_INPUT // 2**20} MiB.")
    return as_text(data, "Standard input")


def ask_hidden(prompt: str) -> str:
    return _ask_hidden([prompt])[0]


def _ask_hidden(prompts: list[str]) -> list[str]:
    """From the terminal without an echo, or else the lines of standard input, of which the later may be left out."""
    if sys.stdin.isatty():
        try:
            return [getpass.getpass(f"{prompt}: ") for prompt in prompts]
        except EOFError:
            raise typer.Abort from None
    if len(lines := read_stdin().rstrip("\n").split("\n")) > len(prompts):
        wanted = "the secret itself belongs" if len(prompts) == 1 else "the two passwords belong"
        raise Invalid(f"Standard input holds several lines, and only {wanted} there.")
    return lines


def _other_login(send_login: str, login: str) -> str:
    if ":" in send_login:
        raise Invalid("--send-login cannot hold a colon. Its password is asked for.")
    return "" if send_login.strip() == login.strip() else send_login.strip()


def _urls(url: str) -> Urls:
    try:
        return parse_urls(url)
    except NoSecret as error:
        raise Invalid(str(error)) from None
