"""Run the gateway. At SIGTERM it takes no new request, ends long polls, and finishes what it has in flight."""

import asyncio
import contextlib

from starlette.applications import Starlette
from starlette.routing import Mount, Router

from postroom.gateway.api import api_routes
from postroom.gateway.connect import LeasesClient, connect_routes
from postroom.gateway.console.routes import console_routes
from postroom.gateway.console.session import Cookies
from postroom.gateway.console.single_sign_on import SingleSignOn
from postroom.gateway.mcp_oauth import protected
from postroom.gateway.mcp_server import mcp_routes
from postroom.gateway.middleware import RequestMiddleware
from postroom.gateway.pool import ConnectionPool
from postroom.gateway.settings import GatewaySettings
from postroom.runtime.service import HttpServer, Service, run


async def serve(service: Service, settings: GatewaySettings) -> None:
    pool = ConnectionPool(settings)
    service.checks["nats"] = lambda: pool.reachable
    service.every(1, pool.probe, "looking for NATS")
    service.every(1, pool.sweep, "closing unused connections")
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(pool.close)
        leases = LeasesClient(settings.leases_url)
        stack.push_async_callback(leases.close)
        issuer, client_id = settings.oidc_issuer, settings.oidc_client_id
        sign_on = SingleSignOn(issuer, client_id, settings) if issuer and client_id else None
        routes = [
            *api_routes(pool, service.stopping),
            *protected(await mcp_routes(pool, service.stopping, stack), settings),
            *connect_routes(leases),
            *console_routes(pool, Cookies(settings.console_secret), sign_on),
        ]
        middleware = RequestMiddleware(Router(routes, redirect_slashes=False), service.stopping, settings.max_requests)
        service.http.mount("/", middleware)
        if settings.public_listen:
            probes = [route for route in service.routes() if route.path != "/metrics"]
            public = HttpServer(Starlette(routes=[*probes, Mount("/", middleware)]), settings.public_listen)
            listening = asyncio.create_task(public.serve())
        await service.serving()
        await middleware.idle.wait()
        if settings.public_listen:
            public.should_exit = True
            await listening


def main() -> None:
    run("gateway", GatewaySettings, serve)


if __name__ == "__main__":
    main()
