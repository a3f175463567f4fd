"""The trace context that goes out with a request."""

import sys

from postroom.contract.trace import HEADER, TRACEPARENT


def trace_headers() -> dict[str, str]:
    """That of `traced`, or else OpenTelemetry's current span, if the program has loaded OpenTelemetry itself."""
    if traceparent := TRACEPARENT.get():
        return {HEADER: traceparent}
    tracing = sys.modules.get("opentelemetry.trace")
    span = tracing.get_current_span().get_span_context() if tracing else None
    if span and span.is_valid:
        return {HEADER: f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"}
    return {}
