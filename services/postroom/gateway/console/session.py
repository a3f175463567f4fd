"""A console session is a cookie and nothing else, so any replica can answer and none has anything to lose.

The cookie holds the API key or ID token, and the value that every form must repeat. A session ends with its key.
"""

import base64
import hashlib
import hmac
import secrets
from dataclasses import dataclass, field

from cryptography.fernet import Fernet, InvalidToken
from pydantic import SecretStr
from starlette.requests import Request
from starlette.responses import Response

COOKIE = "postroom_console"
LIFETIME_SECONDS = 12 * 3600
_PATH = "/console"
_PARTS = (COOKIE, *(f"{COOKIE}_{number}" for number in range(2, 6)))
"""A browser keeps 4 KiB in one cookie, and an ID token that lists many groups is longer."""
_PART_CHARS = 3900


@dataclass(frozen=True)
class ConsoleSession:
    key: str = field(repr=False)
    csrf: str = field(repr=False, default_factory=lambda: secrets.token_urlsafe(24))

    def matches_csrf(self, form: dict[str, str]) -> bool:
        """Whether the form comes from a page of this session."""
        return hmac.compare_digest(form.get("csrf", "").encode(), self.csrf.encode())


class Cookies:
    """With no secret anybody can open a cookie, and so it is worth as much as the key inside."""

    def __init__(self, secret: SecretStr | None) -> None:
        material = f"{COOKIE} {secret.get_secret_value() if secret else ''}".encode()
        self._seal = Fernet(base64.urlsafe_b64encode(hashlib.sha256(material).digest()))

    def read(self, request: Request) -> ConsoleSession | None:
        try:
            sealed = "".join(request.cookies.get(name, "") for name in _PARTS)
            opened = self._seal.decrypt(sealed.encode(), LIFETIME_SECONDS)
            csrf, key = opened.decode().split(" ")
        except (InvalidToken, ValueError):
            return None
        return ConsoleSession(key, csrf)

    def write(self, request: Request, response: Response, session: ConsoleSession, *, https: bool = False) -> None:
        # Behind a proxy that ends TLS, only the browser knows that it spoke HTTPS.
        https = https or request.headers.get("origin", str(request.url)).startswith("https:")
        sealed = self._seal.encrypt(f"{session.csrf} {session.key}".encode()).decode()
        for number, name in enumerate(_PARTS):
            if part := sealed[number * _PART_CHARS :][:_PART_CHARS]:
                # Lax, so that a link in an alert opens signed in. No GET changes anything.
                response.set_cookie(name, part, path=_PATH, secure=https, httponly=True, samesite="lax")
            elif name in request.cookies:
                response.delete_cookie(name, path=_PATH, httponly=True)

    @staticmethod
    def clear(response: Response) -> None:
        for name in _PARTS:
            response.delete_cookie(name, path=_PATH, httponly=True)
