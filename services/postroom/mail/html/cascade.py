"""Find the declarations that apply to each element, from the document's `<style>` rules and its own attribute.

Rules for small screens, print, dark mode or a hovering pointer do not apply.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from operator import itemgetter

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from postroom.mail import limits
from postroom.mail.characters import Warnings
from postroom.mail.html.declarations import STRING, parse_declarations, without_css_comments
from postroom.mail.html.lengths import VIEWPORT, pixels

_Rule = tuple[tuple[int, int], str]
"""Its rank (specificity, then order) and its declarations, which are parsed only if it matches."""
_RANK, _BODY = itemgetter(0), itemgetter(1)

_UP_TO_MARK = re.compile(rf"""((?:[^{{}}"'\\]++|{STRING}|\\.?)*+)([{{}}]|\Z)""", re.DOTALL)
_SELECTOR = re.compile(r"(?:[^,(\[\\]++|\([^)]*+\)?|\[[^\]]*+\]?|\\.?)++")
_SIMPLE = re.compile(r"[.#]?[\w-]+|\*")
_ARGUMENTS = re.compile(r"\([^)]*+\)?|\[[^\]]*+\]?")
_NAMED = re.compile(r"[.#]([\w-]++)(?!\\)")
_NEVER = re.compile(r"::|:(?:hover|active|focus|visited|target|before|after|first-l)")
_TYPES = re.compile(r"(?:^|[\s>+~])[a-z]")
_GROUPS = ("@supports", "@layer", "@container", "@scope")
_FEATURE = re.compile(r"\(\s*+([\w-]++)\s*+(:|[<>]=?)?([^()]*+)\)")
_SCREEN = {"prefers-color-scheme": "light", "orientation": "landscape", "hover": "hover", "pointer": "fine"}


class _Sheet:
    """The rules of a document's style sheets, by selector."""

    def __init__(self, sheets: tuple[str, ...]) -> None:
        self._rules: defaultdict[str, list[_Rule]] = defaultdict(list)
        self._in_force: dict[str, list[_Rule]] = {}
        self.names: set[str] = set()
        """The selectors that are one tag, class or id."""
        self.searches: dict[str, list[str]] = {}
        """The other selectors, each with the classes and ids without which it cannot match."""
        for order, (selectors, body) in enumerate(rule for sheet in sheets for rule in _rules(sheet)):
            for selector in map(str.strip, _SELECTOR.findall(selectors)):
                if _SIMPLE.fullmatch(selector):
                    self.names.add(name := selector.lower())
                    self._rules[name].append((({"#": 10_000, ".": 100, "*": 0}.get(name[0], 1), order), body))
                elif not _NEVER.search(bare := _ARGUMENTS.sub("", selector).lower()):
                    self.searches[selector] = _NAMED.findall(bare)
                    self._rules[selector].append(((_specificity(bare) + 100 * selector.count("["), order), body))

    def in_force(self, selector: str) -> list[_Rule]:
        """One selector's rules, without those that later ones override in full."""
        if selector not in self._in_force:
            kept = []
            normal: set[str] = set()
            important: set[str] = set()
            for rule in reversed(self._rules[selector]):
                declared = parse_declarations(rule[1])
                if not (normal.issuperset(declared[0]) and important.issuperset(declared[1])):
                    kept.append(rule)
                    normal.update(declared[0])
                    important.update(declared[1])
            self._in_force[selector] = kept
        return self._in_force[selector]


parse_sheets = cache(_Sheet)


class Cascade:
    def __init__(self, tree: LexborHTMLParser, characters: int, warnings: Warnings) -> None:
        styles = (one for one in tree.tags("style") if _applies(one.attributes.get("media") or "all"))
        self._sheet = parse_sheets(tuple(one.text() for one in styles))
        self._by_name: dict[tuple[str, str | None, str | None], list[_Rule]] = {}
        self._by_node: defaultdict[int, list[_Rule]] = defaultdict(list)
        if self._sheet.searches:
            self._search(tree, characters, warnings)

    def layers_of(self, node: LexborNode, tag: str, attributes: dict[str, str | None]) -> tuple[str, ...]:
        """The element's declarations, the weakest first."""
        rules = self._named(tag, attributes.get("class"), attributes.get("id")) if self._sheet.names else []
        if self._by_node and (found := self._by_node.get(node.mem_id)):
            rules = sorted(rules + found, key=_RANK)
        layers = tuple(map(_BODY, rules)) if rules else ()
        inline = attributes.get("style")
        return (*layers, inline) if inline else layers

    def _named(self, tag: str, classes: str | None, id_: str | None) -> list[_Rule]:
        rules = self._by_name.get((tag, classes, id_))
        if rules is None:
            names = ["*", tag, *[f".{name}" for name in (classes or "").lower().split()], f"#{id_ or ''}".lower()]
            rules = [rule for name in self._sheet.names.intersection(names) for rule in self._sheet.in_force(name)]
            rules = self._by_name[tag, classes, id_] = sorted(rules, key=_RANK)
        return rules

    def _search(self, tree: LexborHTMLParser, characters: int, warnings: Warnings) -> None:
        # Most rules of a template name a class that this mail does not use, and a search is the costly step.
        used = " ".join([f"{node.attrs.get('class')} {node.id}" for node in tree.css("[class],[id]")])
        names = set(used.lower().split())
        left, steps, elements = limits.SELECTORS, 0, characters // 20
        for selector, needed in self._sheet.searches.items():
            if names.issuperset(needed) and (rules := self._sheet.in_force(selector)):
                left, steps = left - 1, steps + elements
                if left < 0 or steps > limits.SELECTOR_STEPS:
                    warnings.add("There are more style rules than can be applied; hidden text may remain.")
                    return
                try:
                    for node in tree.css(selector):
                        self._by_node[node.mem_id] += rules
                        steps += 30 * len(rules)  # A match costs far more than a miss.
                except SelectolaxError:
                    continue  # A browser ignores it too.


def _rules(css: str) -> Iterator[tuple[str, str]]:
    """The selectors and declarations of each rule that applies."""
    # For each open block: whether it applies, and the selectors that its declarations are for.
    open_blocks = [(True, "")]
    for text, mark in _UP_TO_MARK.findall(without_css_comments(css).replace("<!--", " ").replace("-->", " ")):
        applies, selectors = open_blocks[-1]
        declarations, prelude = text, ""
        if mark == "{":
            declarations, _, prelude = text.rpartition(";") if selectors or "@" in text else ("", "", text)
        if applies and selectors and declarations:
            yield selectors, declarations
        if mark == "{":
            prelude = prelude.strip()
            if prelude.startswith("@"):
                open_blocks.append((applies and _group_applies(prelude.lower()), selectors))
            else:
                nested = prelude if "&" in prelude else f"& {prelude}"
                own = nested[:200].replace("&", f":is({selectors[:200]})") if selectors else prelude
                open_blocks.append((applies, own))
        elif len(open_blocks) > 1:
            open_blocks.pop()


def _group_applies(prelude: str) -> bool:
    if prelude.startswith("@media"):
        return _applies(prelude.removeprefix("@media"))
    return prelude.startswith(_GROUPS) and not prelude.startswith("@supports not")


def _applies(media: str) -> bool:
    for query in media.lower().split(","):
        kinds = set(_FEATURE.sub(" ", query).split())
        holds = kinds <= {"not", "only", "and", "screen", "all"} and all(_holds(*f) for f in _FEATURE.findall(query))
        if holds != ("not" in kinds):
            return True
    return False


def _holds(name: str, relation: str, value: str) -> bool:
    size = pixels(value.strip())
    if name.endswith(("width", "height")) and size is not None:
        return size <= VIEWPORT if name.startswith("min-") or ">" in relation else size >= VIEWPORT
    return _SCREEN.get(name) == value.strip() or name == "color" or ("min-" in name and size is not None and size <= 1)


def _specificity(bare: str) -> int:
    return 10_000 * bare.count("#") + 100 * (bare.count(".") + bare.count(":")) + len(_TYPES.findall(bare))
