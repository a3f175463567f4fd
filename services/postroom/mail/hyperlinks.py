"""List a mail's links in full, and give each a short target for compact Markdown.

A short target is the link's host and its place in the list, so a reader still sees where it leads.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from urllib.parse import parse_qsl, unquote

from postroom.contract.message import Link
from postroom.mail import limits
from postroom.mail.substitute import substitute

Written = tuple[str, str]
"""A link's text and address, as in the mail."""

SHOWN_SCHEME = re.compile(r"(?:https?|ftps?|mailto|tel|sms|webcal):", re.IGNORECASE)
"""Other addresses, such as an app's, are only listed: a Markdown viewer might run them."""

_NO_LINK = re.compile(r"$|#|(?:javascript|vbscript|data|cid|about):", re.IGNORECASE)
_TYPED = re.compile(r"(?<![\w+.-])[a-zA-Z][a-zA-Z0-9+.-]{1,30}+://(?:[^\s<>\"()\[\]`]++|\([^\s<>()]*+\)|\[\]|(?!))++")
_PARTS = re.compile(r"(?:([a-z][a-z0-9+.-]*+):)?(?:[/\\]{2,}+(?:[^/\\?#]*@)?([^/\\?#:]*+)[^/\\?#]*+)?(.*)", re.I | re.S)
_LONG = 60
_MANY_LINKS = 6
_LONG_AMONG_MANY = 25
# A gateway's host and path, and the parameter that holds the real address.
_WRAPPERS = [
    (re.compile(where), parameter)
    for where, parameter in {
        r"[\w.]+\.safelinks\.protection\.(outlook\.(com|cn)|office365\.us)/": "url",
        r"linkprotect\.cudasvc\.com/url": "a",
        r"(www\.)?google\.com/url": "q",
        r"[\w.-]+\.trendmicro\.com/wis/clicktime/": "url",
        r"[\w.-]+\.fireeye\.com/(v1/)?url": "u",
        r"atpscan\.global\.hornetsecurity\.com/": "url",
        r"urlsand\.esvalabs\.com/": "u",
    }.items()
]
_IN_PATH = re.compile(r"secure-web\.cisco\.com/[^/]++/(.+)")
_PROOFPOINT_2 = re.compile(r"urldefense\.(?:proofpoint\.)?(?:com|us)/v2/url\?(?:[^&]*+&)*?u=([^&]+)")
_PROOFPOINT_3 = re.compile(r"urldefense\.(?:proofpoint\.)?(?:com|us)/v3/__(.+?)__;([\w-]*+)!")
_RUN_LENGTHS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"


def is_link(address: str) -> bool:
    return not _NO_LINK.match(address) and len(address) <= limits.LINK_CHARACTERS


def typed_in(text: str) -> Iterator[Written]:
    """The addresses that are typed out in a text."""
    if "://" in text:
        yield from (("", address) for found in _TYPED.finditer(text) if is_link(address := _address_in(found)))


class Links:
    """One mail's links, each once, in the order of the mail."""

    def __init__(self, written: Iterable[Written]) -> None:
        self.is_cut = False
        self._numbers: dict[Written, int] = {}
        for one in written:
            self._numbers.setdefault(one, len(self._numbers) + 1)
            if len(self._numbers) > limits.LINKS:
                self._numbers.popitem()
                self.is_cut = True
                break
        self._has_many = len(self._numbers) > _MANY_LINKS
        self._last_host = ""

    def listed(self, *, unwrap: bool) -> list[Link]:
        real = ((text, url, unwrapped(url) if unwrap else url) for text, url in self._numbers)
        return [Link(text=text or url, url=url, wrapped=None if url == old else old) for text, old, url in real]

    def target(self, text: str, address: str) -> tuple[str, bool]:
        """The address without its wrapper, or else a short target; and whether it is short. Ask in the mail's order."""
        url, number = unwrapped(address), self._numbers.get((text, address))
        scheme, host, _ = _split(url)
        last_host, self._last_host = self._last_host, host
        is_long = len(url) > (_LONG_AMONG_MANY if self._has_many and host and text else _LONG)
        if not number or (not is_long and (SHOWN_SCHEME.match(url) or not text)):
            return url, False
        if not scheme.startswith(("http", "ftp")):
            return f"{scheme}: #{number}".lstrip(": "), True
        if self._has_many and text and host == last_host:  # A newsletter sends every link through one tracker.
            return f"#{number}", True
        return f"{host.removeprefix('www.')} #{number}", True

    def shorten_typed(self, text: str) -> str:
        def shortened(found: re.Match[str]) -> str:
            address = _address_in(found)
            target, is_short = self.target("", address)
            return (f"({target})" if is_short else target) + found[0][len(address) :]

        return substitute(_TYPED, shortened, text) if "://" in text else text


def unwrapped(url: str) -> str:
    """The address that mail gateways have wrapped for their own checks, or else the same."""
    for _ in range(4):
        scheme, host, rest = _split(url)
        inner = _inside(host + (rest if rest.startswith("/") else f"/{rest}")) if scheme.startswith("http") else ""
        if not SHOWN_SCHEME.match(inner) or not inner.isprintable():
            break
        url = inner.replace(" ", "%20")
    return url


def _inside(wrapper: str) -> str:
    for where, parameter in _WRAPPERS:
        if where.match(wrapper):
            return dict(parse_qsl(wrapper.partition("?")[2])).get(parameter, "")
    if found := _IN_PATH.match(wrapper):
        return unquote(found[1])
    if found := _PROOFPOINT_2.match(wrapper):
        return unquote(found[1].replace("-", "%").replace("_", "/"))
    if found := _PROOFPOINT_3.match(wrapper):
        # Each `*` stands for the next of the characters that follow in base64, and `**X` for a run of them.
        try:
            hidden = iter(base64.urlsafe_b64decode(found[2] + "==").decode())
        except ValueError:
            return ""

        def restored(mark: re.Match[str]) -> str:
            return "".join(next(hidden, "") for _ in range(_RUN_LENGTHS.index(mark[1]) + 2 if mark[1] else 1))

        return re.sub(r"^(\w+:/)(?!/)", r"\1/", re.sub(r"\*(?:\*([A-Za-z0-9_-]))?", restored, found[1]))
    return ""


def _split(url: str) -> tuple[str, str, str]:
    """Scheme, host and the rest. As in a browser, `https://bank.test@evil.test` leads to evil.test."""
    parts = _PARTS.match(url)
    assert parts
    return (parts[1] or "").lower()[:40], re.sub(r"[^\w.-]", "_", (parts[2] or "").lower()[-100:]), parts[3]


def _address_in(found: re.Match[str]) -> str:
    return found[0].rstrip(".,;:!?'*")
