"""Turn bytes into text as a browser does: a stated charset is believed, and a bad byte costs one character."""

import codecs
import contextlib
import re

import chardetng_py
import webencodings

BAD_BYTES = "Some bytes do not fit their charset, and were replaced by \ufffd."

# Where mail differs from the web: programs write a larger set than they state, and use sets that browsers dropped.
_MEANT = dict.fromkeys(("iso-2022-jp", "cp50220", "cp50221"), "iso2022_jp_ext")
_MEANT |= {"euc-jp": "euc_jis_2004", "gbk": "gb18030", "big5": "cp950", "win-1251": "cp1251"}
_ONLY_IN_MAIL = re.compile(
    r"(unicode-1-1-)?utf-?(7|32\S*)|(cp|ibm|ms)\d{3,4}|iso-2022-(kr|jp-\d)|hz-gb-2312|euc-cn|big5-hkscs"
)
_IN_HTML = re.compile(rb"""<meta[^<>]{1,200}?charset=["']?([\w.:-]{1,40})""", re.IGNORECASE)
_THREE_LETTERS = re.compile(rb"(?:[^\xc0-\xff]*+[\xc0-\xff]){3}")
"""With fewer, the detector takes an English £ for a Polish Ł."""


def decode(data: bytes, charset: str = "", *, is_html: bool = False, otherwise: str | None = None) -> str:
    """Text that states no charset and is not UTF-8 is read in the charset `otherwise`, by default a detected one."""
    encoding = encoding_named(charset)
    if not encoding and is_html and (meta := _IN_HTML.search(data, 0, 16_384)):
        encoding = encoding_named(meta[1].decode().lower().replace("utf-16", "utf-8"))
    encoding = encoding or encoding_named(_unlabelled(data, otherwise)) or "windows-1252"
    return str(webencodings.decode(data, encoding)[0])


def encoding_named(charset: str) -> "webencodings.Encoding | None":
    """None also for ASCII, which programs state by default and which says nothing of other bytes."""
    label = charset.strip().lower().removeprefix("x-")
    known = next(filter(None, map(webencodings.lookup, (label, f"x-{label}", label.replace("_", "-")))), None)
    if codec := label if _ONLY_IN_MAIL.fullmatch(label) else _MEANT.get(known.name if known else label):
        with contextlib.suppress(LookupError):
            return webencodings.Encoding(label, codecs.lookup(codec))
    return None if "ascii" in label or "ansi" in label or (known and known.name == "replacement") else known


def _unlabelled(data: bytes, otherwise: str | None) -> str:
    if data.isascii():
        return "iso-2022-jp" if b"\x1b$" in data else "utf-8"
    valid = data.decode(errors="ignore")
    if len(valid) - len(valid.encode("ascii", "ignore")) >= len(data) - len(valid.encode()):  # Mostly UTF-8.
        return "utf-8"
    return chardetng_py.detect(data) if otherwise is None and _THREE_LETTERS.match(data) else otherwise or ""
