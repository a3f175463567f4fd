"""The life of a service process: its health endpoints, its background tasks, and a clean stop on SIGTERM.

Liveness says only that the event loop turns. It ignores NATS, Vault and mail servers, which a restart cannot mend.
"""

import asyncio
import contextlib
import gc
import os
import re
import secrets
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, Counter, Histogram, disable_created_metrics, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from postroom.contract.backoff import Backoff
from postroom.contract.errors import PostroomError, Unavailable
from postroom.contract.trace import TRACEPARENT
from postroom.runtime.logs import configure_logs, log
from postroom.runtime.settings import Settings

S = TypeVar("S", bound=Settings)
T = TypeVar("T")

disable_created_metrics()  # type: ignore[no-untyped-call]
LOOP_LAG = Histogram(
    "postroom_event_loop_lag_seconds",
    "How late the event loop runs a timer.",
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 5),
)
FAULTS = Counter("postroom_internal_errors_total", "Unexpected exceptions. Each is a bug, and is in the log.")


def report_fault(doing: str) -> None:
    """Log the exception being handled as a bug."""
    FAULTS.inc()
    log.exception("unexpected error", doing=doing)


class Service:
    def __init__(self, name: str) -> None:
        self.name = name
        host = re.sub(r"[^a-z0-9-]", "-", socket.gethostname().lower())[:48]
        self.id = f"{host}-{os.getpid()}-{secrets.token_hex(2)}"
        """Names this process. It is safe as a token of a subject."""
        self.stopping = asyncio.Event()
        self.started = False
        self.awaits_migration = False
        """While it waits for the services of the previous release to stop, and the stores to be migrated."""
        self.checks: dict[str, Callable[[], bool]] = {}
        """What must hold for `/readyz`, by name."""
        self.http = Starlette(routes=self.routes())
        """What answers on `POSTROOM_LISTEN`. A service may mount more on it."""
        self._tasks: set[asyncio.Task[Any]] = set()

    async def serving(self) -> None:
        """Report ready, and return at SIGTERM. What follows this call is the drain."""
        self.started = True
        log.info("ready", id=self.id)
        await self.stopping.wait()

    def spawn(self, work: Coroutine[Any, Any, object], doing: str) -> asyncio.Task[None]:
        """Run `work` until it ends or the service does. An exception in it is reported, never lost."""

        async def guarded() -> None:
            TRACEPARENT.set(None)  # The task may outlive the request that started it, and work for other tenants.
            try:
                await work
            except Unavailable as error:
                log.warning("unavailable", doing=doing, cause=error.message)
            except Exception:
                report_fault(doing)

        task = asyncio.create_task(guarded(), name=doing)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # It may be cancelled before it has started.
        return task

    def every(
        self, seconds: float, work: Callable[[], Awaitable[object]], doing: str, wake: asyncio.Event | None = None
    ) -> asyncio.Task[None]:
        """Run `work` now, then `seconds` after each end or as soon as `wake` is set, whatever it raises."""
        early = wake or asyncio.Event()

        async def repeat() -> None:
            failing = False
            while True:
                early.clear()
                try:
                    await work()
                    failing = False
                except Unavailable as error:
                    if not failing:
                        log.warning("unavailable", doing=doing, cause=error.message)
                    failing = True
                except Exception:
                    report_fault(doing)
                await wait_for_event(early, seconds)

        return self.spawn(repeat(), doing)

    def routes(self) -> list[Route]:
        async def healthz(_: Request) -> Response:
            return JSONResponse({"ok": True})

        async def readyz(request: Request) -> Response:
            if self.awaits_migration and request.query_params.get("upgrading") == "ok":
                return JSONResponse({"ok": True, "upgrading": True})  # So that Kubernetes stops the old pods.
            holds = {"started": self.started, "running": not self.stopping.is_set()}
            holds |= {name: check() for name, check in self.checks.items()}
            return JSONResponse({"ok": all(holds.values()), "checks": holds}, 200 if all(holds.values()) else 503)

        async def metrics(_: Request) -> Response:
            return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

        return [Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)]

    async def cancel_tasks(self) -> None:
        while self._tasks:  # A library's own wait can swallow a cancellation, so ask until it has worked.
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=0.2)


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Wait for `event`, for at most `seconds`. Says whether it is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def retry_until_available(work: Callable[[], Awaitable[T]], waiting_for: str) -> T:
    """Try `work` until it is no longer unavailable. A service waits for what it needs; it does not crash."""
    backoff, cause = Backoff(0.1, 1), None
    while True:
        try:
            return await work()
        except Unavailable as error:
            if error.message != cause:
                cause = error.message
                log.info("waiting", waiting_for=waiting_for, cause=cause)
        await backoff.sleep()


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, listen: str, drain_seconds: float = 1) -> None:
        host, _, port = listen.rpartition(":")
        config = uvicorn.Config(
            app, host.strip("[]"), int(port), log_config=None, access_log=False, server_header=False, ws="none"
        )
        config.timeout_keep_alive = 75  # Past a proxy's usual 60 s, so that it never reuses a closing connection.
        config.timeout_graceful_shutdown = round(drain_seconds)
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The service decides when to stop, so that /readyz can say that it is draining.


def run(
    name: str,
    settings_type: type[S],
    main: Callable[[Service, S], Coroutine[Any, Any, None]],
    run_loop: Callable[[Coroutine[Any, Any, None]], None] = asyncio.run,
) -> None:
    """Be the service `name`. `main` starts its parts, awaits `service.serving()`, and then drains.

    uvloop is for services that keep no httpx client: under it, httpx raises AttributeError on a reset connection.
    """
    gc.freeze()  # Full collections need not walk the imported modules.
    gc.set_threshold(5000)  # A full one still walks every mailbox, and stops all work meanwhile. This makes them rare.
    configure_logs(name, "info")
    try:
        settings = settings_type.load()
        configure_logs(name, settings.log_level)
        run_loop(_live(name, settings, main))
    except PostroomError as error:
        log.error("cannot start", cause=error.message)
        sys.exit(2)
    except Exception:
        report_fault("running")
        sys.exit(1)


async def _live(name: str, settings: S, main: Callable[[Service, S], Coroutine[Any, Any, None]]) -> None:
    service = Service(name)
    loop = asyncio.get_running_loop()
    http = HttpServer(service.http, settings.listen)
    listening = asyncio.create_task(http.serve())
    work = asyncio.create_task(main(service, settings))

    def stop() -> None:
        log.info("stopping")
        service.stopping.set()
        loop.call_later(settings.drain_seconds if service.started else 0, work.cancel)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    service.spawn(_measure_lag(), "measuring lag")
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await work
    finally:
        await service.cancel_tasks()
        http.should_exit = True
        await listening
    log.info("stopped")


async def _measure_lag() -> None:
    while True:
        due = time.monotonic() + 0.5
        await asyncio.sleep(0.5)
        LOOP_LAG.observe(max(time.monotonic() - due, 0))
