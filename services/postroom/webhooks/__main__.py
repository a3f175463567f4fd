"""Run the webhooks service."""

from functools import partial

from postroom.runtime.bus import Bus
from postroom.runtime.service import Service, run
from postroom.runtime.tenant_http import tenant_http
from postroom.runtime.tls import trusting
from postroom.webhooks.poster import Poster
from postroom.webhooks.settings import WebhooksSettings

_POLL_SECONDS = 0.2


async def serve(service: Service, settings: WebhooksSettings) -> None:
    new_client = partial(tenant_http, settings.host_rules(), trusting(settings.ca_file), timeout=None)
    bus = await Bus.connect(service, settings)
    poster = Poster(bus, new_client, settings.webhook_timeout_seconds)
    service.every(_POLL_SECONDS, poster.poll, "asking which webhooks have work")
    await service.serving()
    await poster.drain()
    await bus.close()


def main() -> None:
    run("webhooks", WebhooksSettings, serve)


if __name__ == "__main__":
    main()
