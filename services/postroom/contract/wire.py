"""The two kinds of model on the wire.

What Postroom writes is read leniently, so that an older reader survives a newer field. What a caller or a person
writes is read strictly, so that a misspelt field is an error and not a silent default.
"""

import base64
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, WithJsonSchema, model_validator

MAX_PAYLOAD = 1024 * 1024
"""NATS's limit on one message."""

CHUNK_SIZE = 512 * 1024
"""The most raw bytes in one chunk: it still fits a message as base64."""

FIRST_TRY_HEADER = "Postroom-First-Try"
"""Set to `true` on a request whose `idempotency_key` has never been used, so that policy need not search Sent."""

_MAX_KEYS = 50


def _decoded(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str):
        raise ValueError("must be base64 text")
    return base64.b64decode(value, validate=True)


# Pydantic's own base64 uses the URL alphabet, which stock decoders in other languages misread.
Base64 = Annotated[
    bytes,
    PlainValidator(_decoded),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


class Model(BaseModel):
    """Written by Postroom: results, events and stored records."""

    model_config = ConfigDict(
        frozen=True,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,  # A command pays only for the models that it uses.
    )


M = TypeVar("M", bound=Model)


class Input(Model):
    """Written by a caller or a person: requests and files."""

    model_config = ConfigDict(extra="forbid")


def few_keys(value: object) -> object:
    """Every wrong key is an error of its own, and 70,000 of them would hold up a service for a quarter of a second."""
    if isinstance(value, dict) and len(value) > _MAX_KEYS:
        raise ValueError("has far more keys than it can take")
    return value


class Request(Input):
    """The arguments of an agent's action."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_left_out(cls, value: object) -> object:
        """Language models and generated clients write null for an argument that they do not use."""
        if not isinstance(value, dict):
            return value
        few_keys(value)
        return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}


class Empty(Request):
    pass


class BlobRef(Model):
    """Bytes that are stored in chunks, because they may not fit one message."""

    name: str
    size: int
    sha256: str
