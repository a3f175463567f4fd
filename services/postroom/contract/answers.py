"""The envelope around every answer, public or between services, and the reading of requests."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from postroom.contract.errors import ERRORS, ErrorCode, Invalid, PostroomError
from postroom.contract.outgoing import Outgoing
from postroom.contract.wire import M, Model

_OK = b'{"ok":true,"result":'
_UNKNOWN = "unknown key"
FORMS = {
    r"^\\?[A-Za-z0-9$_][A-Za-z0-9$_.:/+-]{0,63}$": (
        "a flag such as \\Flagged, or a keyword such as needs-review: at most 64 ASCII letters, digits and $_.:/+-"
    ),
    r"^[A-Za-z0-9_.+-]{1,80}/[A-Za-z0-9_.+-]{1,120}$": "a media type such as text/csv, with no parameters",
    r"^[A-Za-z0-9_-]{1,100}$": "a header's name such as List-Id, with no colon",
    r"^[A-Za-z0-9_.-]{1,253}$": "none, topmost, or a server's id such as mx.example.com",
    r"^[0-9a-f]{32}$": "an id as Postroom gave it: 32 hexadecimal digits in lower case",
    r"^[0-9a-f]{64}$": "a SHA-256 digest: 64 hexadecimal digits in lower case",
    r"^.+:\d{1,5}$": "a host and a port, such as 0.0.0.0:8080",
    r"^[!-~]{1,255}$": "a host name in ASCII, with no spaces",
    r"^https?://[^/@?#\s]+/?$": "a web address with no path, such as https://mail.example.com",
    r"^(https?://[^/@,\s]+/?(,\s*|$))*$": "web addresses with no path, separated by commas",
}
"""Each field's pattern in words. A test fails for a pattern that is missing here."""


class ErrorBody(Model):
    code: ErrorCode
    message: str
    retryable: bool
    outgoing: Outgoing | None = None
    """The first Outgoing, with `conflict` and `already_replied`."""


def success(result: Model | bytes) -> bytes:
    """The answer that carries `result`: a model, or one that is already JSON."""
    return _OK + (result if isinstance(result, bytes) else result.model_dump_json().encode()) + b"}"


def failure(error: PostroomError) -> bytes:
    body = ErrorBody(code=error.code, message=error.message[:2000], retryable=error.retryable, outgoing=error.outgoing)
    text = body.model_dump_json(exclude=None if error.outgoing else {"outgoing"})
    return b'{"ok":false,"error":' + text.encode() + b"}"


def result_of(answer: bytes) -> bytes:
    """The result's JSON, unparsed, so that passing a large mail on costs nothing. Raises the answer's error."""
    if answer.startswith(_OK):
        return answer[len(_OK) : -1]
    error = ErrorBody.model_validate(json.loads(answer)["error"])
    raise ERRORS[error.code](error.message, retryable=error.retryable, outgoing=error.outgoing)


def parse_request(model: type[M], body: bytes | dict[str, Any]) -> M:
    try:
        return model.model_validate(body) if isinstance(body, dict) else model.model_validate_json(body or b"{}")
    except ValidationError as error:
        found = problems(error)[:5]
        message = "; ".join(f"{dotted(place) or 'request'}: {cause}" for place, cause in found) + "."
        if any(len(place) == 1 and cause == _UNKNOWN for place, cause in found):
            keys = [field.alias or name for name, field in model.model_fields.items()]
            message += f" The keys are: {', '.join(sorted(keys)) or 'none'}."
        raise Invalid(message) from None


def problems(error: ValidationError) -> list[tuple[tuple[int | str, ...], str]]:
    """Each place and cause, without the value, which may be a secret or a whole mail."""
    causes = {"extra_forbidden": _UNKNOWN, "missing": "required", "model_type": "must be an object of named keys"}
    return [
        (found["loc"], causes.get(found["type"]) or _in_words(found["msg"], found.get("ctx", {}).get("pattern")))
        for found in error.errors(include_url=False, include_input=False)
    ]


def _in_words(cause: str, pattern: str | None) -> str:
    return f"must be {FORMS.get(pattern, 'in another form')}" if pattern else cause.removeprefix("Value error, ")


def dotted(place: Sequence[int | str]) -> str:
    return ".".join(str(step)[:80] for step in place if step != "[key]")
