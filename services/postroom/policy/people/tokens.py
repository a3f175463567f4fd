"""What a token says of its holder, if it is from our issuer, for us and in date. No I/O, and no signature is checked.

A refusal's text goes into the audit trail before anything is proven, so it repeats nothing of the token.
"""

from typing import Annotated, Any

import jwt
from pydantic import BeforeValidator, Field, ValidationError

from postroom.contract.errors import Unauthenticated
from postroom.contract.wire import Model
from postroom.policy.settings import PolicySettings

_CLOCK_SKEW = 60
_NAME_CHARS = 100
_Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Person(Model):
    name: str
    """For the audit trail. People can often edit their own name, so it ends with their address or subject."""
    entries: frozenset[str]
    """Every entry of a `people` list that names them."""
    is_for_mcp: bool
    expires: float
    issuer: str
    signing_key: str | None
    """The `kid` of the provider's key."""


class _Header(Model):
    kid: str | None = Field(None, max_length=1000)


class _Claims(Model):
    iss: str
    sub: str = Field(min_length=1, max_length=255)
    aud: _Texts
    exp: float = Field(allow_inf_nan=False)
    nbf: float = 0
    azp: str | None = None
    name: str | None = None
    preferred_username: str | None = None
    email: str | None = None
    email_verified: Any = None
    events: Any = None


def read_token(token: str, settings: PolicySettings, now: float) -> tuple[dict[str, Any], Person]:
    """Its header, and its holder."""
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
        claims, key_id = _Claims.model_validate(parts["payload"]), _Header.model_validate(parts["header"]).kid
    except (jwt.PyJWTError, ValidationError, RecursionError):
        raise Unauthenticated("it is not a JWT with iss, sub, aud and exp") from None
    if claims.iss != settings.oidc_issuer:
        raise Unauthenticated("its issuer is not POSTROOM_OIDC_ISSUER")
    is_for_mcp = not settings.mcp_audiences.isdisjoint(claims.aud)
    client = settings.oidc_client_id
    is_for_console = client in claims.aud and claims.azp in (None, client)  # OpenID Connect Core §3.1.3.7
    if not (is_for_mcp or is_for_console or settings.api_audiences.intersection(claims.aud)):
        raise Unauthenticated("its audience is none of this fleet's")
    if claims.events is not None:  # Back-Channel Logout §2.4: it is signed and addressed like an ID token.
        raise Unauthenticated("it announces an event, such as a logout")
    if claims.exp <= now:
        raise Unauthenticated("it has expired")
    if claims.nbf > now + _CLOCK_SKEW:
        raise Unauthenticated("it is not valid yet")
    email = (claims.email or "") if claims.email_verified in (True, "true") else ""
    entries = {f"sub:{claims.sub}", *(f"group:{name}" for name in _groups(parts["payload"], settings))}
    if "@" in email and email.isascii():  # Some other letters have an ASCII letter as their lower case.
        entries |= {f"email:{email.lower()}", f"email:*@{email.lower().rpartition('@')[2]}"}
    name = f"{_plain(claims.name or claims.preferred_username or '')} <{_plain(email or claims.sub)}>".strip()
    return parts["header"], Person(
        name=name,
        entries=frozenset(entries),
        is_for_mcp=is_for_mcp,
        expires=claims.exp,
        issuer=claims.iss,
        signing_key=key_id,
    )


def _groups(payload: dict[str, Any], settings: PolicySettings) -> list[str]:
    found: Any = payload
    claim = settings.oidc_groups_claim
    for step in [claim] if claim in payload else claim.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return [
        name for name in (found if isinstance(found, list) else [found]) if isinstance(name, str) and name.isprintable()
    ]


def _plain(text: str) -> str:
    return "".join(char for char in text if char.isprintable() and char not in "<>")[:_NAME_CHARS].strip()
