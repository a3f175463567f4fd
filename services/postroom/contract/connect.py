"""The calls behind a connect link.

Those of the gateway go to leases over HTTP. So a password is never on NATS, and policy never has it.
"""

from typing import Literal

from pydantic import Field

from postroom.contract.internal import Endpoint, ForMailbox
from postroom.contract.tenants import ConnectLink
from postroom.contract.wire import Base64, Input, Model

PATH = "/connect"
CALLBACK_PATH = f"{PATH}/callback"
"""Where an OAuth2 provider sends the browser back to."""
MAX_BODY = 64 * 1024
ATTEMPT_SECONDS = 90
"""The longest that leases takes to answer the gateway."""


class NewLink(ForMailbox):
    return_url: str | None
    keys: list[str]
    """The ids of the keys that it may have been asked for with."""


class TryLogin(ForMailbox):
    wrapping_token: str = Field(repr=False)
    """Single-use. Unwrapping it in Vault gives the fields of a secret that is not stored yet."""


class LoginTrial(Model):
    outcome: Literal["ok", "refused", "unusable"]
    detail: str = ""


class AtLink(Model):
    token: str = Field(repr=False)


class Choice(Model):
    """A way to connect that the page offers."""

    id: str
    label: str
    kind: Literal["sign_in", "password", "servers", "not_set_up"]
    """`not_set_up` is a provider that takes no password, and for which the operator has no application."""
    password: str | None = None
    """Which password the provider takes."""
    is_likely: bool = False
    """Whether the mailbox's domain is this provider's."""


class LinkDetails(ForMailbox):
    address: str
    choices: list[Choice]


class PostedSecret(Input):
    """What a program posts to a link."""

    email_url: str
    email_token: str = Field(repr=False)
    email_smtp_token: str | None = Field(None, repr=False)
    email_auth: str | None = None
    grant: dict[str, str] | None = Field(None, repr=False)


class PostSecret(AtLink):
    body: Base64 = Field(repr=False)
    """A PostedSecret, unread."""


class GivePassword(AtLink):
    provider: str = ""
    login: str = ""
    password: str = Field("", repr=False)
    imap: str = ""
    smtp: str = ""


class BeginSignIn(AtLink):
    provider: str


class SignIn(Model):
    url: str
    verifier: str = Field(repr=False)


class FinishSignIn(BeginSignIn):
    verifier: str = Field(repr=False)
    state: str = ""
    code: str = Field("", repr=False)
    error: str = ""


class Problem(Model):
    field: str
    """The field of a PostedSecret that is at fault."""
    words: str
    """For the mailbox's owner."""
    detail: str = ""
    """For whoever helps them."""


class Connected(ForMailbox):
    address: str
    can_send: bool
    return_url: str | None


class Attempt(Model):
    """It has exactly one of the two."""

    connected: Connected | None = None
    problem: Problem | None = None


CREATE_LINK = Endpoint("leases.link", NewLink, ConnectLink)
TRY_IMAP = Endpoint("worker.try", TryLogin, LoginTrial)
TRY_SENDING = Endpoint("sender.try", TryLogin, LoginTrial)

DESCRIBE_LINK = Endpoint("/links/describe", AtLink, LinkDetails)
POST_SECRET = Endpoint("/links/secret", PostSecret, Attempt)
GIVE_PASSWORD = Endpoint("/links/password", GivePassword, Attempt)
BEGIN_SIGN_IN = Endpoint("/links/begin-sign-in", BeginSignIn, SignIn)
FINISH_SIGN_IN = Endpoint("/links/finish-sign-in", FinishSignIn, Attempt)
