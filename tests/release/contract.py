"""The public contract as a set of one-line facts, so that "it may only grow" is a comparison of two sets.

Facts are read from what a user meets: a running gateway, the command's parser, the SDK's exports and the chart's
schema. Settings and metrics are found by their type, in whichever module they are.

At a release, `python -m tests.release.contract` prints the next snapshot.
"""

import asyncio
import dataclasses
import importlib
import inspect
import json
import pkgutil
import tempfile
from pathlib import Path

import httpx
import typer
from prometheus_client.metrics import MetricWrapperBase
from pydantic import BaseModel
from pydantic_settings import BaseSettings

import postroom
import postroom.client as sdk
from postroom.cli import exits
from postroom.cli.main import root_command
from postroom.contract import events, subjects
from postroom.contract.fleet import Fleet
from postroom.contract.ids import Caller, MailboxRef
from tests.support.pages import ROOT
from tests.support.stacks import running_stack
from tests.support.tenants import Tenant

UPPER_BOUNDS = ("maximum", "maxLength", "maxItems")
LOWER_BOUNDS = ("minimum", "minLength", "minItems")
CONSOLE_PAGES = ("", "/mailboxes", "/held", "/outbox", "/audit")


def schema_facts(path, schema, root, *, is_input, defaults=True):
    """Types, values and fields. An input also has defaults, bounds and required fields; an output, certain ones."""

    def below(path, schema):
        return schema_facts(path, schema, root, is_input=is_input, defaults=defaults)

    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        yield from below(path, target)
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from below(path, choice)
    kinds = schema.get("type", [])
    yield from (f"{path} is {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
    yield from (f"{path} can be {value}" for value in schema.get("enum", ()))
    if "const" in schema:
        yield f"{path} can be {schema['const']}"
    if is_input:
        yield from (f"{path} {bound} {schema[bound]}" for bound in UPPER_BOUNDS + LOWER_BOUNDS if bound in schema)
        if defaults and isinstance(schema.get("default"), str | int | float):
            yield f"{path} defaults to {json.dumps(schema['default'])}"
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name} exists"
        if name in schema.get("required", ()):
            yield f"{path}.{name} {'required' if is_input else 'always'}"
        yield from below(f"{path}.{name}", field)
    for values in (
        schema.get("items"),
        schema.get("additionalProperties"),
        *schema.get("patternProperties", {}).values(),
    ):
        yield from below(f"{path}.*", values)


def model_facts(path, model, *, is_input):
    schema = model.model_json_schema(mode="validation" if is_input else "serialization")
    return schema_facts(path, schema, schema, is_input=is_input)


def action_facts(http):
    document = http.get("/openapi.json").json()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            name = operation["operationId"]
            yield f"route {method.upper()} {path}"
            yield f"request {name} exists"
            for parameter in operation.get("parameters", ()):
                yield f"request {name}.{parameter['name']} exists"
                if parameter["required"]:
                    yield f"request {name}.{parameter['name']} required"
            if "requestBody" in operation:
                request = operation["requestBody"]["content"]["application/json"]["schema"]
                answer = operation["responses"]["200"]["content"]["application/json"]["schema"]
                yield from schema_facts(f"request {name}", request, document, is_input=True)
                yield from schema_facts(f"result {name}", answer["properties"]["result"], document, is_input=False)
    for status, response in document["components"]["responses"].items():
        yield from (f"error {code} has status {status}" for code in response["description"].split("`")[1::2])
        yield from schema_facts(
            "result refusal", response["content"]["application/json"]["schema"], document, is_input=False
        )


def route_facts(http, admin_key):
    http.post("/console/sign-in", data={"key": admin_key}, headers={"origin": str(http.base_url).rstrip("/")})
    for path in ("/healthz", "/readyz", "/metrics", "/openapi.json", *(f"/console{page}" for page in CONSOLE_PAGES)):
        if http.get(path).status_code == 200:
            yield f"route GET {path}"


def tool_facts(http, caller, key):
    headers = {"authorization": f"Bearer {key}", "accept": "application/json, text/event-stream"}
    answer = http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers=headers)
    for tool in answer.json()["result"]["tools"]:
        yield f"tool {tool['name']} is shown to {caller}"
        yield f"tool {tool['name']} exists"
        yield from schema_facts(f"tool {tool['name']}", tool["inputSchema"], tool["inputSchema"], is_input=True)


def event_facts():
    yield from model_facts("event envelope", events.Event, is_input=False)
    for kind, model in events.DATA.items():
        yield from model_facts(f"event {kind}", model, is_input=False)
    caller = Caller("acme", "helper")
    yield f"subject {subjects.api(caller, 'send')}"
    yield f"subject {subjects.inbox_prefix(caller)}"
    yield f"subject {subjects.events(MailboxRef('acme', 'support'), 'message')}"


def signature_facts(path, function):
    yield f"{path} is {'awaited' if inspect.iscoroutinefunction(function) else 'called'}"
    hints = inspect.get_annotations(function)
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:  # `Unpack[SomeTypedDict]` names the keywords.
            for options in getattr(hints.get(parameter.name), "__args__", ()):
                yield from (f"{path}.{name} exists" for name in getattr(options, "__annotations__", ()))
        elif parameter.name not in ("self", "cls"):
            yield f"{path}.{parameter.name} exists"
            if parameter.kind is not parameter.KEYWORD_ONLY:
                yield f"{path}.{parameter.name} has position {position}"
            if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
                yield f"{path}.{parameter.name} required"
            elif isinstance(parameter.default, str | int | float):
                yield f"{path}.{parameter.name} defaults to {json.dumps(parameter.default)}"


def sdk_facts():
    made_by_programs = (sdk.Client, sdk.File)
    for name in sdk.__all__:
        exported, path = getattr(sdk, name), f"sdk postroom.client.{name}"
        yield f"{path} exists"
        if not inspect.isclass(exported):
            continue
        yield from (f"{path} is a {base.__name__}" for base in exported.__mro__[1:] if base.__name__ in sdk.__all__)
        if issubclass(exported, sdk.PostroomError) and hasattr(exported, "code"):
            yield f"{path} has code {exported.code}"
        fields = exported.model_fields if issubclass(exported, BaseModel) else ()
        fields = [each.name for each in dataclasses.fields(exported)] if dataclasses.is_dataclass(exported) else fields
        yield from (f"{path}.{field} exists" for field in fields if not field.startswith("_"))
        if exported in made_by_programs:
            yield from signature_facts(path, exported)
        ours = [base for base in exported.__mro__ if base.__module__.startswith("postroom.")]
        for member in {member for base in ours for member in vars(base) if not member.startswith(("_", "model_"))}:
            yield f"{path}.{member} exists"
            if inspect.isroutine(method := getattr(exported, member, None)):
                yield from signature_facts(f"{path}.{member}", method)


def command_facts(path="command postroom", command=None):
    command = command or root_command()
    yield f"{path} exists"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument{arguments.index(parameter) + 1}"]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        for name in names:
            yield f"{path}.{name} exists"
            yield from [f"{path}.{name} required"] * parameter.required
            yield from [f"{path}.{name} takes no value"] * getattr(parameter, "is_flag", False)
            yield from [f"{path}.{name} repeats"] * (parameter.multiple or parameter.nargs < 0)
    if hasattr(command, "list_commands"):
        context = typer.Context(command)
        for name in command.list_commands(context):
            yield from command_facts(f"{path} {name}", command.get_command(context, name))


def setting_and_metric_facts():
    for found in pkgutil.walk_packages(postroom.__path__, "postroom."):
        package = found.name.split(".")[1]
        if package in ("__main__", "dev"):
            continue
        for value in vars(importlib.import_module(found.name)).values():
            if isinstance(value, MetricWrapperBase):
                yield f"metric {value._name} is a {value._type}"
                yield from (f"metric {value._name} has label {label}" for label in value._labelnames)
            elif inspect.isclass(value) and issubclass(value, BaseSettings) and value.__module__ == found.name:
                for name, field in value.model_fields.items() if package != "runtime" else ():
                    path = f"setting {package}.{value.model_config['env_prefix']}{name.upper()}"
                    yield from (f"setting {package} exists", f"{path} exists")
                    yield from [f"{path} required"] * field.is_required()


def declared_facts():
    """What can be read with no fleet running."""
    chart = json.loads((ROOT / "charts/postroom/values.schema.json").read_text())
    return {
        *event_facts(),
        *sdk_facts(),
        *command_facts(),
        *(f"error {code} exits with {status}" for code, status in exits.BY_ERROR.items()),
        *setting_and_metric_facts(),
        *model_facts("fleet file", Fleet, is_input=True),
        *schema_facts("chart values", chart, chart, is_input=True, defaults=False),
    }


async def served_facts(stack):
    tenant = Tenant(stack, agents={"helper": {"mailboxes": {"support": ["read", "write", "delete"]}}})
    await tenant.apply(store_secrets=False)
    with httpx.Client(base_url=stack.url("gateway"), trust_env=False, timeout=60) as http:
        facts = {
            *action_facts(http),
            *tool_facts(http, "an agent", tenant.key()),
            *tool_facts(http, "an operator", stack.admin_key),
            *route_facts(http, stack.admin_key),
        }
    await tenant.retire()
    return facts


def breaks(released, today):
    """What a program written against `released` would trip over."""
    found = []
    for fact in released - today:
        subject, _, value = fact.rpartition(" ")
        bound = subject.rpartition(" ")[2]
        if bound in UPPER_BOUNDS + LOWER_BOUNDS:
            now = [float(each.rpartition(" ")[2]) for each in today if each.startswith(f"{subject} ")]
            if now and (max(now) < float(value) if bound in UPPER_BOUNDS else min(now) > float(value)):
                found.append(f"narrowed: {fact}")
        elif value != "required":
            found.append(f"gone: {fact}")
    known = {fact.removesuffix(" exists") for fact in released if fact.endswith(" exists")}
    objects = known | {fact.removesuffix(" is object") for fact in released if fact.endswith(" is object")}
    for fact in today - released:
        subject, _, value = fact.rpartition(" ")
        newly_required = value == "required" and subject.rpartition(".")[0] in objects
        newly_null = fact.startswith(("result ", "event ")) and fact.removesuffix(" is null") in known
        if newly_required or newly_null:
            found.append(f"new: {fact}")
    return sorted(found)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, running_stack(Path(folder)) as stack:
        print(*sorted(declared_facts() | asyncio.run(served_facts(stack))), sep="\n")
