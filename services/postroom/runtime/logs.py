"""One JSON object a line, on standard error, with anything that looks like a key or token taken out."""

import logging
import re
import sys

from postroom.contract.trace import trace_fields
from postroom.imports import without_module

with without_module("rich"):  # It takes 5 MB in each service, for coloured tracebacks.
    import structlog
    from structlog.typing import EventDict, FilteringBoundLogger, Processor, WrappedLogger

_SECRET = re.compile(r"(p[rl]_[a-z0-9_-]+\.[a-z0-9_-]+\.|\bhv[sbr]\.)[A-Za-z0-9_-]{16,}")

log: FilteringBoundLogger = structlog.get_logger()


def _render(logger: WrappedLogger, method: str, entry: EventDict) -> str:
    # No code logs a secret on purpose. This catches one inside a library's message.
    return _SECRET.sub(r"\1[redacted]", str(structlog.processors.JSONRenderer()(logger, method, entry)))


def configure_logs(service: str, level: str) -> None:
    def add_context(_logger: WrappedLogger, _method: str, entry: EventDict) -> EventDict:
        return {"service": service, **entry, **trace_fields()}

    shared: list[Processor] = [
        add_context,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,  # A traceback without local variables, which may hold a password.
    ]
    structlog.configure(
        processors=[*shared, _render],
        wrapper_class=structlog.make_filtering_bound_logger(level.upper()),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stderr)
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=shared, processors=[strip, _render]))
    # Libraries stay at warning whatever the level: imapclient and the HTTP clients log credentials at debug.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
