"""Read a saved mail, to deliver it as its sender would have."""

import codecs
import re
from email.parser import BytesHeaderParser
from email.utils import parseaddr
from pathlib import Path
from typing import NamedTuple

from postroom.client.settings import read_bytes
from postroom.contract.errors import Invalid

MAX_BYTES = 128 * 2**20
_UNKNOWN_SENDER = "unknown@partner.test"
_BEFORE_THE_HEADER = re.compile(rb"\A\s*(From [^:\n][^\n]*\n)?")  # A mail that was cut out of an mbox file.


class SavedMail(NamedTuple):
    sender: str
    """For the envelope. Only a bounce has none."""
    raw: bytes


def read_eml(file: Path) -> SavedMail:
    raw = _BEFORE_THE_HEADER.sub(b"", read_bytes(file, MAX_BYTES).removeprefix(codecs.BOM_UTF8))
    if b"\n" not in raw:
        raw = raw.replace(b"\r", b"\n")
    header = BytesHeaderParser().parsebytes(raw)
    if not any(name in header for name in ("From", "To", "Subject", "Date", "Message-ID")):
        raise Invalid(f"{file} does not start with a mail's header. Save the mail as .eml, not as .msg or UTF-16 text.")
    return_path = str(header.get("Return-Path", "")).strip()
    if return_path == "<>":
        return SavedMail("", raw)
    sender = parseaddr(return_path or str(header.get("From", "")))[1]
    return SavedMail(
        sender if re.fullmatch(r"[\w.+=-]+@[\w-]{1,63}(\.[\w-]{1,63})*", sender, re.ASCII) else _UNKNOWN_SENDER, raw
    )
