"""What the gateway counts."""

from prometheus_client import Counter, Gauge

DOORS = ("http", "mcp", "console")
STATUSES = ("2xx", "3xx", "4xx", "5xx")

REQUESTS = Counter("postroom_gateway_requests_total", "Answers, by door and class of status.", ["door", "status"])
IN_FLIGHT = Gauge("postroom_gateway_requests_in_flight", "Requests in flight, long polls included.")
CONNECTIONS = Gauge("postroom_gateway_connections", "API keys that have a NATS connection.")

for _door in DOORS:
    for _status in STATUSES:
        REQUESTS.labels(_door, _status)
