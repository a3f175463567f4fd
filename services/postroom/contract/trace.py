"""W3C trace context: which trace the work in hand belongs to. Postroom passes it on and logs it, and makes no spans."""

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar

HEADER = "traceparent"
TRACEPARENT = ContextVar[str | None](HEADER, default=None)
# Trace Context §3.2: an id of zeros is invalid, and a later version may have more fields.
_VALID = re.compile(r"(?!ff)(?:00|(?P<later>[0-9a-f]{2}))(-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})")


def valid_traceparent(text: str | None) -> str | None:
    """The value as version 00, or None. A caller wrote it, and nothing else of it is kept."""
    text = (text or "").strip()
    found = _VALID.match(text)
    is_whole = found and (found.end() == len(text) or (found["later"] and text[found.end()] == "-"))
    return f"00{found[2]}" if found and is_whole else None


@contextlib.contextmanager
def traced(traceparent: str | None) -> Iterator[None]:
    """Make every call in the block part of this trace. A value that is not a valid `traceparent` is ignored."""
    token = TRACEPARENT.set(valid_traceparent(traceparent))
    try:
        yield
    finally:
        TRACEPARENT.reset(token)


def trace_fields() -> dict[str, str]:
    """For a log line, under the names that OpenTelemetry gives them. The span is the caller's."""
    if traceparent := TRACEPARENT.get():
        _, trace_id, span_id, _ = traceparent.split("-")
        return {"trace_id": trace_id, "span_id": span_id}
    return {}
