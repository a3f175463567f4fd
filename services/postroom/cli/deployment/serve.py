"""`postroom serve`: become one service."""

import importlib
from enum import StrEnum
from typing import Annotated

import typer


class ServiceName(StrEnum):
    WORKER = "worker"
    POLICY = "policy"
    SENDER = "sender"
    LEASES = "leases"
    GATEWAY = "gateway"
    WEBHOOKS = "webhooks"


def serve(service: Annotated[ServiceName, typer.Argument(help="The service to run.")]) -> None:
    """Run one service of the fleet, until SIGTERM. Its settings are POSTROOM_* variables, and its log is JSON.

    Examples:
      postroom serve worker
    """
    importlib.import_module(f"postroom.{service}.__main__").main()
