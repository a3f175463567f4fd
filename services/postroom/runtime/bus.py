"""A service's connection to NATS. Whatever goes wrong on it is raised as `Unavailable`."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from datetime import UTC, datetime
from typing import Any, Self

from nats import errors as nats_errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js import JetStreamContext
from nats.js.errors import APIError, NoStreamResponseError

from postroom.contract.actions import Q, R
from postroom.contract.answers import failure, parse_request, result_of, success
from postroom.contract.errors import PostroomError, RateLimited, TooLarge, Unavailable
from postroom.contract.internal import Endpoint
from postroom.contract.wire import MAX_PAYLOAD, Model
from postroom.runtime.logs import log
from postroom.runtime.service import Service, report_fault
from postroom.runtime.settings import CoreSettings
from postroom.runtime.tls import nats_tls

TIMEOUT = 5.0
LOGIN_SUFFIX = "-v2"
"""On the name of every NATS user. It changes with the stored format, which shuts out the services of earlier ones."""
_REFUSED_LOGIN = "Check the password. After an upgrade, NATS needs this release's `postroom nats-config`."


class NobodyThere(Unavailable):
    """The request reached nobody, so nothing was done."""


class JetStreamError(Unavailable):
    def __init__(self, description: str | None, number: int) -> None:
        super().__init__(f"JetStream refused: {description}.")
        self.number = number


class Bus:
    def __init__(self, service: Service, client: Client) -> None:
        self.service = service
        self.client = client
        self.unbroken_since = datetime.now(UTC)
        """When the connection was made or last lost. NATS may have been restored from a backup until then."""
        self._jetstream = client.jetstream(timeout=TIMEOUT)
        self._served: list[Subscription] = []
        self._answering: set[asyncio.Task[None]] = set()

    @classmethod
    async def connect(
        cls, service: Service, settings: CoreSettings, user: str | None = None, client: Client | None = None
    ) -> Self:
        """Connect as `user`, by default the service's name. Waits for NATS, and reconnects for ever."""
        user = user or service.name
        client, last_cause = client or Client(), ""

        async def on_error(error: Exception) -> None:
            nonlocal last_cause
            if (cause := str(error) or type(error).__name__) != last_cause:
                last_cause = cause
                advice = {"advice": _REFUSED_LOGIN} if "Authorization Violation" in cause else {}
                log.warning("nats error", user=user, cause=cause, **advice)

        async def on_disconnect() -> None:
            bus.unbroken_since = datetime.now(UTC)

        async def on_reconnect() -> None:
            nonlocal last_cause
            last_cause = ""
            log.info("nats reconnected", user=user)

        async def on_close() -> None:
            if not service.stopping.is_set():  # The client gives up on an error that it does not know.
                log.warning("nats closed the connection for good; stopping", user=user, cause=str(client.last_error))
                service.stopping.set()

        bus = cls(service, client)
        service.checks[f"nats:{user}"] = lambda: client.is_connected
        await client.connect(
            [url.strip() for url in settings.url.split(",")],
            user=user + LOGIN_SUFFIX,
            password=settings.nats_password.get_secret_value(),
            name=f"{user} {service.id}",
            inbox_prefix=f"_INBOX.{user}",
            tls=nats_tls(settings.nats_ca_file),
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.25,  # type: ignore[arg-type]
            ping_interval=2,
            max_outstanding_pings=3,
            error_cb=on_error,
            disconnected_cb=on_disconnect,
            reconnected_cb=on_reconnect,
            closed_cb=on_close,
        )
        return bus

    async def request(
        self, subject: str, data: bytes = b"", *, timeout: float = TIMEOUT, headers: dict[str, str] | None = None
    ) -> Msg:
        with self._asking(_answerer_of(subject)):
            return await self.client.request(subject, data, timeout, headers=headers)

    @contextlib.contextmanager
    def jetstream(self) -> Iterator[JetStreamContext]:
        """nats-py's JetStream client, for one call."""
        with self._asking("JetStream"):
            yield self._jetstream

    @contextlib.contextmanager
    def _asking(self, whom: str) -> Iterator[None]:
        if not self.client.is_connected:  # The client would keep the request, and send it after we have given up.
            raise NobodyThere("NATS cannot be reached. Try again shortly.")
        try:
            yield
        except (nats_errors.NoRespondersError, NoStreamResponseError, APIError) as error:
            if isinstance(error, APIError) and error.err_code:
                raise JetStreamError(error.description, error.err_code) from None
            raise NobodyThere(f"{whom} is not running. Try again shortly.") from None
        except nats_errors.MaxPayloadError:
            raise TooLarge("The request is larger than a NATS message can be. Send less at a time.") from None
        except (nats_errors.Error, TimeoutError):
            raise Unavailable(f"{whom} did not answer in time. Try again shortly.") from None

    async def publish(self, subject: str, data: bytes = b"", reply: str = "") -> None:
        try:
            await self.client.publish(subject, data, reply)
        except nats_errors.Error:
            raise Unavailable("NATS cannot be reached. Try again shortly.") from None

    async def api(self, operation: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        """Call the JetStream API itself, where nats-py's client lacks an option."""
        answer = await self.request(f"$JS.API.{operation}", json.dumps(body).encode() if body else b"")
        result: dict[str, Any] = json.loads(answer.data)
        if error := result.get("error"):
            raise JetStreamError(error.get("description"), error.get("err_code", 0))
        return result

    async def store(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> int:
        """Publish to a stream, and return the sequence number once the message is stored."""
        with self.jetstream() as jetstream:
            sequence = (await jetstream.publish(subject, data, headers=headers)).seq
            if not sequence:
                # A cluster says this of a duplicate whose first copy it has not stored, and NATS 2.10 goes on saying it
                # for two minutes if that copy was refused or lost. A repeat does less harm than that wait.
                others = {name: value for name, value in (headers or {}).items() if name != "Nats-Msg-Id"}
                sequence = (await jetstream.publish(subject, data, headers=others or None)).seq
        return sequence

    async def call(self, endpoint: Endpoint[Q, R], request: Q, *, timeout: float = TIMEOUT) -> R:
        answer = await self.request(endpoint.subject, request.model_dump_json().encode(), timeout=timeout)
        return endpoint.result.model_validate_json(result_of(answer.data))

    async def serve(
        self,
        endpoint: Endpoint[Q, Any],
        handler: Callable[[Q], Awaitable[Model | bytes]],
        *,
        at_once: int = 2048,
        only_for: str | None = None,
    ) -> None:
        """Answer `endpoint`, sharing it with the other replicas. Each request runs in a task of its own.

        `only_for` names the one user whose inbox may get the answer. NATS lets a caller name any reply subject.
        """

        async def work(message: Msg) -> Model | bytes:
            if len(self._answering) > at_once:
                raise RateLimited(f"{self.service.name} is busy. Try again shortly.")
            return await handler(parse_request(endpoint.request, message.data))

        async def respond(message: Msg) -> None:
            if only_for and not message.reply.startswith(f"_INBOX.{only_for}."):
                return
            await self.publish(message.reply, await answer_with(work(message), endpoint.subject))

        await self.listen(endpoint.subject, respond)

    async def listen(self, subject: str, respond: Callable[[Msg], Coroutine[Any, Any, None]]) -> None:
        """Give each request on `subject` to one replica's `respond`, in a task that `drain` waits for."""

        async def on_message(message: Msg) -> None:
            if message.reply:
                task = self.service.spawn(respond(message), f"answering {subject}")
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

        self._served.append(await self.client.subscribe(subject, queue=self.service.name, cb=on_message))

    async def drain(self) -> None:
        """Take no more requests, and finish those in hand."""
        with contextlib.suppress(nats_errors.Error, TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.gather(*(subscription.drain() for subscription in self._served))
        self._served.clear()
        if self._answering:
            await asyncio.wait(self._answering)

    async def close(self) -> None:
        with contextlib.suppress(nats_errors.Error, OSError):
            await self.client.close()


async def answer_with(work: Awaitable[Model | bytes], doing: str) -> bytes:
    """The answer for the outcome of `work`. The text of an unexpected exception goes to the log, not the caller."""
    try:
        answer = success(await work)
    except PostroomError as error:
        return failure(error)
    except Exception:
        report_fault(doing)
        return failure(Unavailable("Postroom met an internal error. Tell an operator.", retryable=False))
    return answer if len(answer) <= MAX_PAYLOAD else failure(TooLarge("The answer is too large. Ask for less."))


def _answerer_of(subject: str) -> str:
    first = subject.partition(".")[0]
    return f"The {first} service" if first in ("worker", "leases", "sender", "policy") else "JetStream"
