"""One API key's connection to the fleet: call any action, and get its result or its error."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Self

from nats import errors as nats_errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from pydantic_core import PydanticSerializationError

from postroom.client.trace import trace_headers
from postroom.contract import subjects
from postroom.contract.actions import MAILBOXES, NEXT, USUAL_TIMEOUT, Action, Q, R
from postroom.contract.answers import result_of
from postroom.contract.errors import Invalid, PostroomError, TooLarge, Unauthenticated, Unavailable
from postroom.contract.ids import Caller
from postroom.contract.keys import caller_of
from postroom.contract.people import MAX_TOKEN_BYTES, token_login
from postroom.contract.wire import FIRST_TRY_HEADER, Empty, Model
from postroom.runtime.tls import nats_tls

# NATS refuses a login in the same words whether policy said no or never answered. It waits five seconds for policy,
# so by giving up sooner we can tell the two apart.
_LOGIN_TIMEOUT = 4
_INVALID_KEY = "Invalid API key. It may be mistyped, expired or revoked; `postroom key create` makes a new one."
_TURN_IS_OVER = "This turn key no longer works: its turn is over. Whatever the turn left undone comes in the next one."
_INVALID_TOKEN = (
    "This token was refused. It may have expired, be meant for another service, or name nobody in this fleet. "
    "An operator finds the reason with `postroom audit --kind login`."
)
_MISSHAPEN = (
    "Invalid API key. A key looks like pr_<tenant>.<agent>.<secret>, "
    f"and an OpenID Connect token is a signed JWT of at most {MAX_TOKEN_BYTES // 1024} KiB."
)
_GRACE_SECONDS = 4
# nats-py would load the system's certificates anew for each connection, which takes a tenth of a second.
_default_tls = functools.cache(ssl.create_default_context)


class _PingTolerantClient(Client):
    """NATS pings a client two seconds into a slow login, and nats-py would take that line for the login's answer.

    It would then never count as connected or, if the login fails after all, close for good.
    """

    @property
    def ssl_context(self) -> ssl.SSLContext:
        context: ssl.SSLContext = self.options.get("tls") or _default_tls()
        return context

    async def _process_connect_init(self) -> None:
        transport: Any = self._transport
        read_line = transport.readline

        async def read_past_pings() -> bytes:
            while (line := await read_line()) == b"PING\r\n":
                pass
            return bytes(line)

        transport.readline = read_past_pings
        try:
            await super()._process_connect_init()
        finally:
            del transport.readline


class Connection:
    def __init__(self, caller: Caller) -> None:
        self._login = caller
        """The name in its subjects. For a token it is not the caller's."""
        self.caller = caller
        self.person: str | None = None
        """For an OpenID Connect token, its holder."""
        self.nats: Client = _PingTolerantClient()
        self.refused = False
        """Whether the key has stopped working since the connection was made."""
        self._waits: set[asyncio.Timeout] = set()

    @classmethod
    async def open(cls, url: str, key: str, *, ca_file: Path | None = None, reconnect: bool = True) -> Self:
        """Log in, or raise `Unauthenticated` or `Unavailable` within seconds. Once in, it reconnects for ever."""
        if (caller := caller_of(key) or token_login(key)) is None:
            raise Unauthenticated(_MISSHAPEN)
        connection = cls(caller)
        servers = [server.strip() for server in url.split(",")]
        failures: list[Exception] = []
        gave_up = asyncio.Event()

        async def end_waits() -> None:
            """No answer can reach a connection that is closed, or whose key is locked out."""
            while connection._waits:
                connection._waits.pop().reschedule(0)

        async def on_error(error: Exception) -> None:
            connection.refused = "authorization violation" in str(error).lower()
            if connection.refused:
                await end_waits()
            if not gave_up.is_set():
                failures.append(error)
                if connection.refused or len(failures) >= len(servers):
                    gave_up.set()

        async def on_reconnect() -> None:
            connection.refused = False
            with contextlib.suppress(PostroomError):  # A token's role may have changed.
                await connection._learn_caller()

        connecting = asyncio.create_task(
            connection.nats.connect(
                servers,
                token=key,
                inbox_prefix=subjects.inbox_prefix(caller),
                tls=nats_tls(ca_file),
                connect_timeout=_LOGIN_TIMEOUT,
                max_reconnect_attempts=-1,
                reconnect_time_wait=1,
                ping_interval=5,
                error_cb=on_error,
                reconnected_cb=on_reconnect,
                closed_cb=end_waits,
            )
        )
        connecting.add_done_callback(lambda _: gave_up.set())
        try:
            await gave_up.wait()
        finally:
            connecting.cancel()
        outcome = (await asyncio.gather(connecting, return_exceptions=True))[0]
        if outcome is None:
            # Set only after the login, because nats-py needs it on to try each server in turn.
            connection.nats.options["allow_reconnect"] = reconnect
            try:
                await connection._learn_caller()
            except BaseException:
                await connection.close()
                raise
            return connection
        await connection.close()
        if connection.refused:
            raise connection.refusal
        cause = failures[-1] if failures else outcome
        where = ", ".join(server.rpartition("@")[2] for server in servers)
        why = "no answer to the login" if isinstance(cause, TimeoutError) else str(cause).removeprefix("nats: ")
        raise Unavailable(f"Cannot reach Postroom at {where} ({why}). Check POSTROOM_URL, and that the fleet runs.")

    async def _learn_caller(self) -> None:
        """A key names its agent. Only policy knows whom a token stands for."""
        if self._login.is_token:
            found = await self.call(MAILBOXES, Empty(), timeout=_LOGIN_TIMEOUT)
            self.caller, self.person = Caller(found.tenant, found.agent), found.person

    @property
    def refusal(self) -> Unauthenticated:
        if self._login.is_token:
            return Unauthenticated(_INVALID_TOKEN)
        return Unauthenticated(_TURN_IS_OVER if self.caller.is_turn else _INVALID_KEY)

    async def call(
        self, action: Action[Q, R], request: Q, *, timeout: float | None = None, is_first_try: bool = False
    ) -> R:
        """`is_first_try` promises that the request's `idempotency_key` has never been used."""
        try:
            body = request.model_dump_json(exclude_defaults=True).encode()  # An older fleet refuses newer fields.
        except PydanticSerializationError:
            raise Invalid("The request holds text that is not Unicode: stray bytes, or half a character.") from None
        return action.result.model_validate_json(await self.call_raw(action, body, request, timeout, is_first_try))

    async def call_raw(
        self,
        action: Action[Any, Any],
        body: bytes,
        request: Model,
        timeout: float | None = None,
        is_first_try: bool = False,
    ) -> bytes:
        """The result's JSON for `body`, which is the JSON of `request`."""
        timeout = (timeout or action.timeout) + (getattr(request, "wait", None) or 0)
        is_keyed = any(getattr(request, name, None) for name in ("idempotency_key", "repeat_window"))
        repeatable = is_keyed or action.effect in ("looks", "changes")
        headers = {FIRST_TRY_HEADER: "true"} if is_first_try else None
        return result_of(await self.ask(action.name, body, timeout=timeout, repeatable=repeatable, headers=headers))

    async def ask(
        self,
        action: str,
        body: bytes,
        *,
        timeout: float = USUAL_TIMEOUT,
        repeatable: bool = False,
        headers: dict[str, str] | None = None,
    ) -> bytes:
        """The raw answer to a raw request. While nothing can have received it, it is tried again for a few seconds."""
        give_up = asyncio.get_running_loop().time() + _GRACE_SECONDS
        while True:
            if self.refused:
                raise self.refusal
            try:
                if self.nats.is_connected:
                    return await self._request(action, body, timeout, trace_headers() | (headers or {}))
            except nats_errors.NoRespondersError:
                pass
            except nats_errors.MaxPayloadError:
                raise TooLarge("The request is over 1 MiB. Send large content as an attachment.") from None
            except (nats_errors.Error, TimeoutError):
                if self.refused:
                    raise self.refusal from None
                advice = "Try again." if repeatable else "It may have been done: check before you try again."
                raise Unavailable(f"Postroom did not answer `{action}`. {advice}", retryable=repeatable) from None
            if asyncio.get_running_loop().time() > give_up:
                raise Unavailable("Postroom's policy service cannot be reached. Try again shortly.")
            await asyncio.sleep(0.1)

    async def _request(self, action: str, body: bytes, timeout: float, headers: dict[str, str]) -> bytes:
        async with asyncio.timeout(None) as wait:
            self._waits.add(wait)
            try:
                subject = subjects.api(self._login, action)
                request = self._request_while_listening if action == NEXT.name else self.nats.request
                return (await request(subject, body, timeout, headers=headers or None)).data
            finally:
                self._waits.discard(wait)

    async def _request_while_listening(
        self, subject: str, body: bytes, timeout: float, headers: dict[str, str] | None
    ) -> Msg:
        """With an inbox that goes when the caller leaves. Policy then finds nobody there, and puts the events back."""
        inbox = await self.nats.subscribe(self.nats.new_inbox())
        try:
            await self.nats.publish(subject, body, inbox.subject, headers)
            answer = await inbox.next_msg(timeout)
        finally:
            with contextlib.suppress(nats_errors.Error):
                await inbox.unsubscribe()
        if (answer.headers or {}).get("Status") == "503":
            raise nats_errors.NoRespondersError
        return answer

    async def close(self) -> None:
        with contextlib.suppress(nats_errors.Error, OSError):
            await self.nats.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class TurnConnection:
    """A turn key's connection. It logs in at the first call, so a turn that calls nothing costs no login."""

    def __init__(self, log_in: Callable[[], Awaitable[Connection]]) -> None:
        self._log_in = log_in
        self._lock = asyncio.Lock()
        self._connection: Connection | None = None
        self._is_closed = False

    async def call(
        self, action: Action[Q, R], request: Q, *, timeout: float | None = None, is_first_try: bool = False
    ) -> R:
        async with self._lock:
            if self._is_closed:
                raise Unauthenticated(_TURN_IS_OVER)
            self._connection = self._connection or await self._log_in()
        return await self._connection.call(action, request, timeout=timeout, is_first_try=is_first_try)

    async def close(self) -> None:
        self._is_closed = True
        async with self._lock:
            if self._connection:
                await self._connection.close()


AnyConnection = Connection | TurnConnection
