"""Read a YAML file that a person typed into a model. Every error names the line, the place and the cause."""

from collections.abc import Sequence
from typing import Any

import yaml
from pydantic import ValidationError

from postroom.contract.answers import dotted, problems
from postroom.contract.errors import Invalid, TooLarge
from postroom.contract.wire import M

MAX_FILE_BYTES = 64 * 1024 * 1024
_MAX_VALUES = 5_000_000  # With anchors expanded, which can otherwise grow exponentially.
_MAX_DEPTH = 30
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


def parse_yaml(model: type[M], data: bytes, name: str) -> M:
    """`data` is the file's bytes, in UTF-8 or, with a byte order mark, UTF-16. `name` is used in messages."""
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(f"{name} is larger than {MAX_FILE_BYTES // 2**20} MiB. Divide it into several files.")
    try:
        root = yaml.compose(data, Loader=yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        raise Invalid(_syntax_error(error, name) + _odd_space(data, name)) from None
    except yaml.YAMLError:
        raise Invalid(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    if root is None:
        raise Invalid(f"{name} is empty.")
    try:
        return model.model_validate(_Values(name).of(root, 0))
    except ValidationError as error:
        found = problems(error)
        # A list that lost its only entry to an error is also "too short", which would only confuse.
        parents = {place[:length] for place, _ in found for length in range(len(place))}
        lines = [
            f"{name}:{_problem(root, place, cause)}"
            for place, cause in found[:20]
            if not (place in parents and "after validation" in cause)
        ]
        raise Invalid("\n".join(lines) + _odd_space(data, name)) from None


def _syntax_error(error: yaml.MarkedYAMLError, name: str) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = " ".join(filter(None, [error.context, error.problem]))
    if "alias" in cause or "cannot start any token" in cause:
        cause += ". Put a value that starts with * or @ in quotes, and indent with spaces, not tabs"
    return f"{name}:{line}: {cause}"


def _odd_space(data: bytes, name: str) -> str:
    """Text pasted from a web page brings these along, and no editor shows them."""
    before, found, _ = data.partition("\N{NO-BREAK SPACE}".encode())
    line = before.count(b"\n") + 1
    return f"\n{name}:{line}: has a no-break space, which YAML does not take for a space" if found else ""


class _Values:
    """Scalars stay text until a model says what they are, so that an id such as `no` or `007` means what it says."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._left = _MAX_VALUES

    def of(self, node: yaml.Node, depth: int) -> Any:
        self._left -= 1
        if self._left < 0 or depth > _MAX_DEPTH:
            raise self._refuse(node, "the file nests too deeply, or its anchors expand too far")
        if isinstance(node, yaml.SequenceNode):
            return [self.of(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        return None if node.tag == _NULL else node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._refuse(key, "a key must be a plain name")
            if key.tag == _MERGE:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._refuse(key, "<< merges mappings only")
                    merged = self.of(source, depth) | merged
            elif key.value in own:
                raise self._refuse(key, f"{key.value!r} is given twice")
            else:
                own[key.value] = self.of(value, depth)
        return merged | own

    def _refuse(self, node: yaml.Node, cause: str) -> Invalid:
        return Invalid(f"{self._name}:{node.start_mark.line + 1}: {cause}")


def _problem(node: yaml.Node, place: Sequence[int | str], cause: str) -> str:
    """It is given the line of the deepest part of `place` that is in the file."""
    line = node.start_mark.line
    for step in place:
        if isinstance(node, yaml.MappingNode) and (pair := [p for p in node.value if p[0].value == step]):
            line, node = pair[0][0].start_mark.line, pair[0][1]
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line
    if node.tag == _NULL and cause.startswith("Input should be"):
        cause = "has no value; give it one, or remove the key"
    return f"{line + 1}: {dotted(place) or 'the file'}: {cause}"
