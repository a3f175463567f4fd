"""The pages of docs/reference/, drawn from the code. `scripts/reference` writes them."""

import ast
import importlib
import inspect
import itertools
from pathlib import Path

from prometheus_client.metrics import MetricWrapperBase

from postroom.cli import exits
from postroom.contract import events, lifecycle, message
from postroom.contract.actions import ACTIONS
from postroom.contract.errors import ERRORS
from postroom.contract.fleet import Fleet
from postroom.contract.operations import OPERATIONS, OVERSIGHT
from postroom.gateway.http import STATUS
from postroom.mail import limits
from postroom.mailroom.rules import Rules
from postroom.runtime import settings, stores
from tests.docs.schema_tables import Tables, quoted, table

FOLDER = Path(__file__).parents[2] / "docs/reference"
SERVICES = ("policy", "worker", "sender", "leases", "gateway", "webhooks")
IN_EVENTS = dict.fromkeys(("Message", "Outgoing", "Delivery"), "events.md")


def _action(action, tables, *, with_scope):
    scope = " or ".join(f"`{each}`" for each in action.scope) or "none"
    needs = f"Scope: {scope}{', and `read`' if action.needs_read else ''}. " if with_scope else ""
    result = tables.link(action.result) if action.result.model_fields else "`{}`"
    fields = tables.fields(action.request, without=("mailbox",) if with_scope else ())
    return [f"### {action.name}", action.description, f"{needs}Result: {result}.", fields]


def actions_page():
    tables = Tables(IN_EVENTS, ACTIONS)
    return [
        "# Actions",
        "Send a JSON object to `postroom.api.<tenant>.<agent>.<action>`, or to `POST /v1/<action>`. The answer is\n"
        '`{"ok": true, "result": …}` or `{"ok": false, "error": {"code", "message", "retryable"}}`. `retryable`\n'
        "is true only where a repeat is safe. An unknown key is an error, and a request is at most 1 MiB.",
        "All but `mailboxes` and the feed's four take `mailbox`, the mailbox's id. An agent with one may leave it out.",
        " · ".join(f"[{name}](#{name})" for name in ACTIONS),
        "## Errors",
        table(
            ["Code", "Exit code", "HTTP status", "Meaning"],
            [[f"`{code}`", exits.BY_ERROR[code], STATUS[code], error.__doc__] for code, error in ERRORS.items()],
        ),
        "## Requests",
        *(part for action in ACTIONS.values() for part in _action(action, tables, with_scope=True)),
        "## Results and parts",
        *tables.linked_sections(),
    ]


def operations_page():
    tables = Tables(IN_EVENTS | {"Chunk": "actions.md", "Counted": "actions.md"}, OPERATIONS)
    return [
        "# Operators' actions",
        "An operator's key calls these as an agent's calls [its actions](actions.md), and the\n"
        "[`postroom` command](../cli.md) has one for each. A `mailbox` here is `<tenant>.<mailbox>`, an `agent` is\n"
        "`<tenant>.<agent>`, and a `target` is a tenant or a mailbox.",
        f"An operator may also call {quoted(OVERSIGHT)} for any tenant, and no other action of an agent's.",
        "## Requests",
        *(part for action in OPERATIONS.values() for part in _action(action, tables, with_scope=False)),
        "## Results and parts",
        *tables.linked_sections(),
    ]


def events_page():
    tables = Tables()
    when = {
        "message": "Mail arrived in a watched folder, or was unread at the first watch",
        "outbox": "An outgoing mail changed state",
        "unread": "The size of a folder's working set changed",
        "flags": "A mail's flags changed",
        "expunged": "A mail left the folder",
        "status": "The mailbox's state changed",
        "held": "A mail waits for approval. Only in the feed of an approver or admin.",
        "hand_off": "An agent gave a thread to a person. Only in the feed of an approver or admin.",
        "turn": "A thread needs the agent. It is in the feed only, and never on a live subject",
    }
    rows = [
        [f"`{kind}`", when[kind], tables.link(model), "may be merged" if kind in events.HINTS else "at least once"]
        for kind, model in events.DATA.items()
    ]
    steps = [[f"`{state}`", step, f"`{after}`"] for (state, step), (after, _) in lifecycle.STEPS.items()]
    return [
        "# Events",
        "A subscription to `postroom.events.<tenant>.<mailbox>.<type>` sees events while it is connected. The\n"
        "[durable feed](../agents.md) misses none. Every text in a Message is a stranger's input.",
        table(["Type", "When", "`data`", "Delivery"], rows),
        "## The envelope",
        f"An event is a CloudEvent of at most {events.MAX_EVENT_BYTES // 1024} KiB.",
        tables.fields(events.Event, "serialization"),
        "## Data",
        "### Message",
        tables.fields(message.Message, "serialization"),
        *tables.linked_sections(),
        "## The steps of an Outgoing",
        table(["From", "When", "To"], steps),
    ]


def fleet_page():
    tables = Tables()
    return [
        "# The fleet file",
        "`postroom apply` stores it, and the services follow within seconds. [Policy](../policy.md) has an example,\n"
        "and says what the rules do. An unknown key is an error. Ids match `[a-z0-9][a-z0-9_-]{0,62}`, and the tenant\n"
        "`system` is reserved. Any list may be typed as one string with commas.",
        "An entry of `intake`, `send_to`, `converse` or `unmetered` is an address, a domain (also as `@domain`),\n"
        "`*.domain` for its subdomains, or `*`. Matching ignores case, and compares IDNA forms.",
        tables.fields(Fleet),
        *tables.linked_sections(with_defaults=True, level="##"),
    ]


def settings_page():
    def of(model):
        inherited = model.__base__.model_fields
        return Tables().fields(model, name=lambda key: f"{settings.PREFIX}{key.upper()}", without=inherited)

    page = [
        "# Settings",
        "The services read these environment variables. Each secret can also be in a file, named by the same variable\n"
        "with `_FILE` added. The `postroom` command and the SDK have [their own](../cli.md#settings).",
        *("## Every service", of(settings.Settings)),
        *("## All but the gateway", of(settings.CoreSettings)),
        *("## worker, sender and leases", of(settings.MailSettings)),
    ]
    for service in SERVICES:
        module = importlib.import_module(f"postroom.{service}.settings")
        page += [f"## {service}", of(getattr(module, f"{service.title()}Settings"))]
    return page


def metrics_page():
    groups = {
        "Every service": ["runtime.service"],
        "policy and leases": ["runtime.audit"],
        "worker, sender and leases": ["runtime.vault"],
        "worker and sender": ["runtime.lease"],
        **{service: [f"{service}.metrics"] for service in (*SERVICES, "mailroom")},
    }
    page = ["# Metrics", "[Monitoring](../monitoring.md) says which to look at, and has the alerts' runbook."]
    for title, modules in groups.items():
        found = (each for module in modules for each in vars(importlib.import_module(f"postroom.{module}")).values())
        rows = [
            [
                f"`{each._name}{'_total' * (each._type == 'counter')}`",
                each._type,
                quoted(each._labelnames),
                each._documentation,
            ]
            for each in found
            if isinstance(each, MetricWrapperBase)
        ]
        page += [f"## {title}", table(["Name", "Type", "Labels", "Meaning"], rows)]
    return page


def mailroom_page():
    tables = Tables()
    return [
        "# The mailroom's rules file",
        "[The mailroom](../mailroom.md) has examples. Where a list is expected, one value may stand alone.",
        tables.fields(Rules),
        *tables.linked_sections(with_defaults=True, level="##"),
    ]


def _described(module):
    """The name, value and docstring of each constant that has a docstring."""
    for first, second in itertools.pairwise(ast.parse(inspect.getsource(module)).body):
        match first, second:
            case ast.Assign(targets=[ast.Name(id=name)]), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, getattr(module, name), text


def mail_limits_page():
    def amount(value):
        unit = next((unit for unit in ("MIB", "KIB") if value % getattr(limits, unit) == 0), None)
        return f"{value // getattr(limits, unit):,} {unit[0]}iB" if unit else f"{value:,}"

    rows = [[f"`{name}`", amount(value), text] for name, value, text in _described(limits)]
    return [
        "# Limits on reading mail",
        "[How mail is read](../mail.md#limits) says what happens past one.",
        table(["Name", "Limit", "Applies to"], rows),
    ]


def stores_page():
    def age(seconds):
        return f"{seconds / stores.DAY:g} d" if seconds >= stores.DAY else f"{seconds:g} s" if seconds else ""

    texts = {value.name: text for _, value, text in _described(stores) if isinstance(value, stores.Store)}
    rows = [
        [f"`{each.name}`", f"{each.share:.1%}", age(each.max_age), texts[each.name.removeprefix("KV_")]]
        for each in stores.STREAMS
    ]
    return [
        "# Stores",
        "These are the fleet's streams and buckets in JetStream. [Architecture](../architecture.md#what-is-stored)\n"
        "gives the rules that they share.",
        table(["Stream", "Part of `POSTROOM_STORAGE_MB`", "Age limit", "Keys and content"], rows),
    ]


def pages():
    made = {
        "actions.md": actions_page(),
        "operations.md": operations_page(),
        "events.md": events_page(),
        "fleet-file.md": fleet_page(),
        "settings.md": settings_page(),
        "metrics.md": metrics_page(),
        "mailroom-rules.md": mailroom_page(),
        "mail-limits.md": mail_limits_page(),
        "stores.md": stores_page(),
    }
    note = "<!-- Written by scripts/reference, from the code. -->"
    return {name: "\n\n".join([note, *filter(None, parts)]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
