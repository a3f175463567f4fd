"""Take the content out of an opaque S/MIME signature (RFC 5652 §5.1). The signature is not checked.

Mail programs write BER, with lengths left open and the content in many pieces, which DER parsers refuse.
"""

from io import BytesIO

from postroom.mail import limits

_SIGNED_DATA = bytes.fromhex("2a864886f70d010702")
_INTEGER, _OCTETS, _IDENTIFIER, _SEQUENCE, _SET, _EXPLICIT = 0x02, 0x04, 0x06, 0x30, 0x31, 0xA0
_CONSTRUCTED = 0x20
_DAMAGED = "It is damaged, or holds only a signature."


def signed_content(data: bytes) -> bytes:
    """Raises ValueError for one that is encrypted or damaged."""
    source = BytesIO(data)
    _enter(source, _SEQUENCE)
    if source.read(_enter(source, _IDENTIFIER) or 0) != _SIGNED_DATA:
        raise ValueError("It is encrypted, so its text cannot be read.")
    _enter(source, _EXPLICIT)
    _enter(source, _SEQUENCE)
    _octets_in(source, _INTEGER)  # The version.
    _octets_in(source, _SET)  # The digest algorithms.
    _enter(source, _SEQUENCE)
    _octets_in(source, _IDENTIFIER)
    return _octets_in(source, _EXPLICIT)


def _enter(source: BytesIO, tag: int) -> int | None:
    found, length = _head(source)
    if found != tag:
        raise ValueError(_DAMAGED)
    return length


def _head(source: BytesIO) -> tuple[int, int | None]:
    """An element's tag and length. One without a length ends with two zero bytes."""
    head = source.read(2)
    if len(head) < 2 or head[1] > 0x84:
        raise ValueError(_DAMAGED)
    tag, first = head
    return tag, first if first < 0x80 else int.from_bytes(source.read(first - 0x80)) if first > 0x80 else None


def _octets_in(source: BytesIO, tag: int) -> bytes:
    """Pass the next element, and join the octet strings in it."""
    length = _enter(source, tag)
    if not tag & _CONSTRUCTED:
        return source.read(length or 0)
    octets, end, unclosed = bytearray(), source.tell() + (length or 0), int(length is None)
    for _ in range(limits.SMIME_PIECES):
        if not unclosed and source.tell() >= end:
            return bytes(octets)
        tag, length = _head(source)
        unclosed += (length is None) - (tag == 0)
        if not tag & _CONSTRUCTED:
            octets += source.read(length or 0) * (tag == _OCTETS)
    raise ValueError(f"It is in more than {limits.SMIME_PIECES} pieces.")
