"""Turn bytes into text as a browser does: a stated charset is believed, and a bad byte costs one character."""

import codecs
import re

import webencodings

BAD_BYTES = "Some bytes do not fit their charset, and were replaced by \ufffd."

# Mail programs write a larger set than they state. The web has dropped UTF-7 and the Korean and Chinese 7-bit sets.
_CODECS = {"iso-2022-jp": "iso2022_jp_ext", "euc-jp": "euc_jis_2004", "gbk": "gb18030", "big5": "cp950"}
_CODECS |= {
    "unicode-1-1-utf-7": "utf-7",
    "cp50220": "iso2022_jp_ext",
    "cp50221": "iso2022_jp_ext",
    "win-1251": "cp1251",
}
_PYTHON_ONLY = re.compile(r"utf-?(7|32\S*)|(cp|ibm|ms)\d{3,4}|iso-2022-(kr|jp-\d)|hz-gb-2312|euc-cn|big5-hkscs")
_IN_HTML = re.compile(rb"""<meta[^<>]{1,200}?charset=["']?([\w.:-]{1,40})""", re.IGNORECASE)
_SAMPLE_BYTES = 16_384


def decode(data: bytes, charset: str = "", *, is_html: bool = False, otherwise: str = "") -> str:
    """Text that states no charset is read as UTF-8 if it mostly is that, and else in the charset `otherwise`."""
    encoding = encoding_named(charset)
    if not encoding and is_html and (meta := _IN_HTML.search(data, 0, _SAMPLE_BYTES)):
        encoding = encoding_named(meta[1].decode().lower().replace("utf-16", "utf-8"))
    return str(webencodings.decode(data, encoding or _unlabelled(data, otherwise))[0])


def encoding_named(charset: str) -> "webencodings.Encoding | None":
    """None also for ASCII, which programs state by default and which says nothing of other bytes."""
    label = charset.strip().lower().removeprefix("x-")
    known = (
        webencodings.lookup(label) or webencodings.lookup(f"x-{label}") or webencodings.lookup(label.replace("_", "-"))
    )
    codec = label if _PYTHON_ONLY.fullmatch(label) else _CODECS.get(known.name if known else label)
    if not codec:
        return None if "ascii" in label or "ansi" in label or (known and known.name == "replacement") else known
    try:
        return webencodings.Encoding(label, codecs.lookup(codec))
    except LookupError:
        return None


def _unlabelled(data: bytes, otherwise: str) -> "webencodings.Encoding | str":
    if data.isascii():
        return encoding_named("iso-2022-jp" if b"\x1b$" in data else "utf-8")
    start = max(len(data) - len(data.lstrip(bytes(range(128)))) - 100, 0)
    sample = data[start : start + _SAMPLE_BYTES]
    valid = sample.decode(errors="ignore")
    if len(valid) - len(valid.encode("ascii", "ignore")) >= len(sample) - len(valid.encode()):  # Mostly UTF-8.
        return "utf-8"
    return encoding_named(otherwise) or "windows-1252"
