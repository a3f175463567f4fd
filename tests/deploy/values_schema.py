"""The chart's values.schema.json, made from values.yaml, so that each value is explained once.

The comment above a key is its description, and a comment line of `@` and JSON adds to its schema. A key with no
comment means what the same key means under `worker`. A mapping is closed unless its `@` line says what it holds.
Every component may also have the keys that `worker` has from `nodeSelector` on.
"""

import json
from pathlib import Path

import yaml

CHART = Path(__file__).parents[2] / "charts" / "postroom"
RELEASED = set((Path(__file__).parents[1] / "release" / "contract-0.1.0.txt").read_text().splitlines())
TYPES = {"str": "string", "int": "integer", "bool": "boolean", "seq": "array", "map": "object"}
QUANTITIES = {"type": "object", "additionalProperties": {"type": ["string", "number"]}}
DEFINITIONS = {
    "ports": {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 65535}},
    "resources": {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "requests": {"description": "What the scheduler sets aside.", **QUANTITIES},
            "limits": {"description": "What the container may not exceed.", **QUANTITIES},
        },
    },
}


def render():
    text = (CHART / "values.yaml").read_text()
    lines = [line.strip() for line in text.splitlines()]
    schemas = {}

    def closed(node, path):
        properties = {key.value: describe(key, value, (*path, key.value)) for key, value in node.value}
        # `helm upgrade --reuse-values` leaves out every value that is newer than the installed release.
        required = [key for key in properties if f"chart values.{'.'.join((*path, key))} required" in RELEASED]
        return {"additionalProperties": False, "required": required, "properties": properties}

    def describe(key, node, path):
        comment, row = [], key.start_mark.line - 1
        while lines[row].startswith("# "):
            comment.insert(0, lines[row].removeprefix("# "))
            row -= 1
        if not comment:
            return schemas[("worker", *path[1:])]
        schema = {"description": " ".join(line for line in comment if not line.startswith("@"))}
        schema["type"] = TYPES[node.tag.rpartition(":")[2]]
        added = json.loads(comment[-1][1:]) if comment[-1].startswith("@") else {}
        schemas[path] = schema | (closed(node, path) if schema["type"] == "object" and not added else added)
        return schemas[path]

    root = closed(yaml.compose(text), ())
    keys = list(root["properties"]["worker"]["properties"])
    shared = {key: {"$ref": f"#/properties/worker/properties/{key}"} for key in keys[keys.index("nodeSelector") :]}
    for name, schema in root["properties"].items():
        if name in ("nats", "jobs") or (name != "worker" and "extraEnv" in schema.get("properties", ())):
            schema["properties"] |= shared
    root["properties"]["global"] = {"description": "Helm passes it to a subchart. It is not used.", "type": "object"}
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "definitions": DEFINITIONS}
    return json.dumps(header | root, indent=2) + "\n"


if __name__ == "__main__":
    (CHART / "values.schema.json").write_text(render())
