"""Get a person's consent in their browser: the authorization-code flow with PKCE, on loopback (RFC 8252, RFC 7636)."""

import asyncio
import contextlib
import secrets
import sys
from collections.abc import Callable, Iterator
from urllib.parse import parse_qsl

from postroom.cli import output
from postroom.contract.errors import Forbidden, Unavailable
from postroom.leases.oauth_grant import OAuthGrant

_SECONDS = 600
_REQUEST_SECONDS = 10


async def consent(grant: OAuthGrant, authorize_url: str, login: str, port: int) -> dict[str, str]:
    """The form that trades the consent for tokens."""
    state, verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(64)
    answer: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    def take(url: str) -> bool:
        """Any page may call loopback, so only an address with this run's state counts."""
        query = dict(parse_qsl(url.strip().partition("?")[2].partition("#")[0]))
        if answer.done() or not secrets.compare_digest(query.get("state", "").encode(), state.encode()):
            return False
        answer.set_result(query)
        return True

    async def on_request(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError):
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _REQUEST_SECONDS)
            is_ours = take(head.decode("latin-1").partition(" ")[2].partition(" ")[0])
            status, text = ("200 OK", "Done. Go back to the terminal.") if is_ours else ("404 Not Found", "Not found.")
            writer.write(f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n{text}".encode())

    with contextlib.closing(await asyncio.start_server(on_request, "127.0.0.1", port)) as server, _pasted(take):
        redirect = f"http://{grant.preset.redirect_host}:{server.sockets[0].getsockname()[1]}"
        output.note(f"Open this in a browser, and sign in as {login}:\n")
        output.note(f"{grant.consent_url(authorize_url, redirect, state, verifier, login)}\n")
        output.note("If the browser is on another machine, paste here the address at which it ends.")
        try:
            said = await asyncio.wait_for(answer, _SECONDS)
        except TimeoutError:
            raise Unavailable(f"Nobody signed in within {_SECONDS // 60} minutes. Nothing was stored.") from None
    if "code" not in said:
        cause = output.one_line(f"{said.get('error', 'no code')} {said.get('error_description', '')}").strip()[:300]
        raise Forbidden(f"The provider gave no consent: {cause}. Nothing was stored.")
    return grant.code_request(said["code"], redirect, verifier)


@contextlib.contextmanager
def _pasted(take: Callable[[str], bool]) -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    loop = asyncio.get_running_loop()

    def on_line() -> None:
        if not (line := sys.stdin.readline()):
            loop.remove_reader(sys.stdin)
        elif line.strip() and not take(line):
            output.note("That is not the address at which this sign-in ends.")

    loop.add_reader(sys.stdin, on_line)
    try:
        yield
    finally:
        loop.remove_reader(sys.stdin)
