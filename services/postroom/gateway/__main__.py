"""Run the gateway. At SIGTERM it takes no new request, ends long polls, and finishes what it has in flight."""

import asyncio

from starlette.applications import Starlette
from starlette.routing import Mount, Router

from postroom.gateway.api import api_routes
from postroom.gateway.console.routes import console_routes
from postroom.gateway.console.session import Cookies
from postroom.gateway.mcp_server import mcp_over_http
from postroom.gateway.middleware import RequestMiddleware
from postroom.gateway.pool import ConnectionPool
from postroom.gateway.settings import GatewaySettings
from postroom.runtime.service import HttpServer, Service, run


async def serve(service: Service, settings: GatewaySettings) -> None:
    pool = ConnectionPool(settings)
    mcp_route, mcp_transport = mcp_over_http(pool, service.stopping)
    routes = [*api_routes(pool, service.stopping), mcp_route, *console_routes(pool, Cookies(settings.console_secret))]
    middleware = RequestMiddleware(Router(routes, redirect_slashes=False), service.stopping, settings.max_requests)
    service.checks["nats"] = lambda: pool.reachable
    service.every(1, pool.probe, "looking for NATS")
    service.every(1, pool.sweep, "closing unused connections")
    try:
        async with mcp_transport.run():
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
    finally:
        await pool.close()


def main() -> None:
    run("gateway", GatewaySettings, serve)


if __name__ == "__main__":
    main()
