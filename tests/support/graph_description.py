"""Check requests and answers against Microsoft's description of Graph.

Microsoft generates the package `msgraph-sdk` from its OpenAPI description. Its wheel is fetched once and only read: the
request builders give each path, method and query option, and the models give each field with its type.
"""

import base64
import re
import subprocess
import sys
import zipfile
from datetime import datetime
from functools import cache

from postroom.dev import servers

PACKAGE = "msgraph-sdk==1.65.0"
_FIELD = re.compile(r'"([^"]+)": lambda n : .*n\.get_(\w+)\((\w*)\)\),')
_OPERATION = re.compile(r"async def (get|post|patch|delete)\(self,(?:body: (\w+),)?.*\) -> (?:Optional\[)?(\w+)")
_PLAIN = {"str_value": str, "bool_value": bool, "int_value": int}


class Description:
    def __init__(self, wheel):
        self._wheel = zipfile.ZipFile(wheel)
        names = self._wheel.namelist()
        self._models = {
            name.rpartition("/")[2].removesuffix(".py").replace("_", ""): name
            for name in names
            if re.match(r"msgraph/generated/(models/(o_data_errors/)?\w+\.py|users/item/messages/)", name)
        }
        self._operations = []
        for name in names:
            if re.match(r"msgraph/generated/users/item/(messages|mail_folders)/.*_request_builder\.py", name):
                source = self._source(name)
                path, _, options = re.search(r'"\{\+baseurl\}(.*?)"', source)[1].partition("{?")
                pattern = re.sub(r"\\\{.*?\\\}", "[^/]+", re.escape(f"/v1.0{path}"))
                options = set(re.findall(r"[$\w]+", options.replace("%24", "$")))
                self._operations += [(pattern, options, *found) for found in _OPERATION.findall(source)]

    def check(self, method, path, options, body, answer):
        """`body` and `answer` are JSON, or None. Raises AssertionError."""
        found = [each for each in self._operations if each[2] == method.lower() and re.fullmatch(each[0], path)]
        assert found, f"Graph has no {method} {path}"
        _, known_options, _, takes, gives = max(found, key=lambda each: -each[0].count("[^/]"))
        assert set(options) <= known_options, f"{path} has no option {set(options) - known_options}"
        if body is not None:
            assert takes, f"{method} {path} takes no body"
            self.check_model(takes, body)
        if answer is not None:
            self.check_model("ODataError" if "error" in answer else gives, answer)

    def check_model(self, model, value):
        if stated := value.get("@odata.type"):
            model = stated.removeprefix("#microsoft.graph.")
        fields = self._fields(model)
        for name, item in value.items():
            assert name in fields, f"{model} has no field {name}"
            self._check_value(f"{model}.{name}", *fields[name], item)

    def _check_value(self, place, kind, model, item):
        if kind.startswith("collection_of_"):
            assert isinstance(item, list), f"{place} is a list"
            for each in item:
                self._check_value(place, "object_value" if "object" in kind else f"{model}_value", model, each)
        elif kind == "object_value":
            self.check_model(model, item)
        elif kind == "enum_value":
            assert f'= "{item}",' in self._source(self._models[model.lower()]), f"{place} cannot be {item}"
        elif kind == "bytes_value":
            base64.b64decode(item, validate=True)
        elif kind == "datetime_value":
            datetime.fromisoformat(item)
        else:
            assert type(item) is _PLAIN[kind], f"{place} is a {_PLAIN[kind].__name__}"

    def _fields(self, model):
        source = self._source(self._models[model.lower()])
        parent = re.search(r"^class \w+\((\w+)", source, re.MULTILINE)[1]
        inherited = self._fields(parent) if parent.lower() in self._models else {}
        return inherited | {name: (kind, of) for name, kind, of in _FIELD.findall(source)}

    def _source(self, name):
        return self._wheel.read(name).decode()


@cache
def description():
    """None if the package cannot be fetched."""

    def fetch(root):
        download = ["-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", root, PACKAGE]
        subprocess.run([sys.executable, *download], check=True, capture_output=True)

    try:
        return Description(next(servers.unpack_once(PACKAGE.replace("==", "-"), fetch).glob("*.whl")))
    except subprocess.CalledProcessError:
        return None
