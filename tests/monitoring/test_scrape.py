"""A real Prometheus, scraping a fleet of its own: other tests' tenants would add series while these count them."""

import json
import re

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from postroom.dev.process import ProcessSpec, answers
from postroom.dev.stack import SERVICES
from tests.monitoring.prometheus import ALERTS, DASHBOARD, ROOT, RULES_FILE, program
from tests.support.waiting import eventually

SELECTOR = re.compile(r"\b(?:postroom_\w+|process_\w+|up\b)(?:\{[^}]*\})?")
FROM_THE_PLATFORM = {"namespace"}
CONDITIONS = {alert["alert"]: alert["expr"] for alert in ALERTS}


@pytest.fixture(scope="module")
def stack(make_module_stack):
    return make_module_stack()


@pytest.fixture(scope="module", autouse=True)  # It takes five seconds to find its targets, so it starts first.
def query(stack, tmp_path_factory):
    """Start Prometheus with the shipped rules. Gives the labels of each series that an expression returns."""
    folder = tmp_path_factory.mktemp("prometheus")
    targets = [{"targets": [stack.url(name).removeprefix("http://")], "labels": {"service": name}} for name in SERVICES]
    settings = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(RULES_FILE)],
        "scrape_configs": [{"job_name": "postroom", "static_configs": targets}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    listen = f"127.0.0.1:{stack.ports['prometheus']}"
    arguments = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = ProcessSpec(
        [*arguments, f"--web.listen-address={listen}"], answers(f"http://{listen}/-/ready"), {}, folder
    )
    stack.add_process("prometheus", command).start()

    def ask(expression):
        answer = api.get("query", params={"query": expression}).json()
        assert answer["status"] == "success", (expression, answer)
        return [series["metric"] for series in answer["data"]["result"]]

    with httpx.Client(base_url=f"http://{listen}/api/v1/", timeout=30, trust_env=False) as api:
        yield ask


async def until_all_hold(query, expressions):
    """Wait until each expression has returned a series."""
    waiting = set(expressions)

    def none_is_left():
        waiting.difference_update([expression for expression in waiting if query(expression)])
        assert sorted(waiting) == []
        return True

    await eventually(none_is_left, interval=0.25)


def as_grafana_sends(expression):
    return expression.replace("$__rate_interval", "1m").replace("$tenant", ".*")


def documented_selectors():
    """Each metric in the docs' table, with the labels and from the services that the table names."""
    page = (ROOT / "docs/monitoring.md").read_text()
    for metrics, services in re.findall(r"^\|.*\? \| (`postroom_.*) \| (.*) \|$", page, re.MULTILINE):
        for name, labels in re.findall(r"`(\w+)\{?([\w,]*)", metrics):
            has_labels = "".join(f', {label}!=""' for label in labels.split(",") if label)
            for service in SERVICES if services == "all" else services.split(", "):
                yield f'{{__name__=~"{name}(_count)?", service="{service}"{has_labels}}}'


async def test_healthy_mailboxes_add_no_series(stack, make_tenant):
    async def series_after_mail_through(mailboxes):
        agent = await tenant.connect()
        for mailbox in mailboxes:
            tenant.deliver(mailbox)
            event = await agent.next_event("message")
            await agent.call("reply", mailbox=event.mailbox, uid=event.data.uid, body="Thanks.", wait=40)
        await eventually(lambda: not stack.metric("worker", "postroom_mailbox_unhealthy", tenant=tenant.id))
        for slow_gauge in (f'outbox_oldest_seconds{{tenant="{tenant.id}"', f'feed_backlog{{tenant="{tenant.id}"'):
            await eventually(lambda gauge=slow_gauge: gauge in stack.scrape("policy"))
        families = (family for name in SERVICES for family in text_string_to_metric_families(stack.scrape(name)))
        return {(sample.name, *sample.labels.items()) for family in families for sample in family.samples}

    tenant = await make_tenant()
    with_one = await series_after_mail_through(["support"])
    more = [f"box{number}" for number in range(12)]
    tenant.mailboxes |= {name: {} for name in more}
    tenant.agents["helper"]["mailboxes"] |= {name: ["read", "write"] for name in more}
    await tenant.disconnect()
    await tenant.apply()
    assert await series_after_mail_through(more[:2]) - with_one == set()


async def test_every_alert_panel_and_documented_metric_uses_series_and_labels_that_exist(query, make_tenant):
    tenant = await make_tenant({"support": {}, "locked": {}, "away": {}}, store_secrets=False, apply=False)
    tenant.agents["idle"] = {"webhook": {"url": "http://127.0.0.1:1/"}}  # It has no mailbox, so nothing is posted.
    tenant.write_secret("support")
    tenant.write_secret("away", email_url=f"imaps://localhost:{tenant.stack.ports['nobody-listens']}")
    await tenant.apply(store_secrets=False)

    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    uses = [(alert["expr"], alert["annotations"]["summary"]) for alert in ALERTS if "kube" not in alert["expr"]]
    uses += [(as_grafana_sends(target["expr"]), target.get("legendFormat", "")) for target in targets]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", DASHBOARD["templating"]["list"][1]["query"]).groups()
    uses.append((f"sum by ({label}) ({metric})", ""))
    selectors = [selector for expression, _ in uses for selector in SELECTOR.findall(expression)]
    documented = list(documented_selectors())
    assert len(documented) > 20
    await until_all_hold(query, selectors + documented)

    for expression, text in uses:
        query(expression)
        found = [series for selector in SELECTOR.findall(expression) for series in query(selector)]
        kept = set(re.findall(r"\w+", " ".join(re.findall(r"\bby \(([^)]*)\)", expression))))
        shown = set(re.findall(r"\{\{(?: \$labels\.)?(\w+)", text))
        assert found, expression
        assert shown <= kept <= FROM_THE_PLATFORM.union(*found), expression

    locked = {"tenant": tenant.id, "mailbox": "locked", "state": "no_secret"}
    assert query(CONDITIONS["PostroomMailboxCannotLogIn"]) == [locked]
    assert query(CONDITIONS["PostroomMailboxUnreachable"]) == [{"tenant": tenant.id, "mailbox": "away"}]


async def test_real_trouble_moves_the_metrics_and_meets_the_alerts_conditions(stack, query, make_tenant):
    tenant = await make_tenant({"support": {"limits": {"correspondent_per_10m": 1}}})
    agent, ours = await tenant.connect(), f'tenant="{tenant.id}"'
    await until_all_hold(query, [f"postroom_verdicts_total{{{ours}}}", 'postroom_mailboxes{state="watching"} == 1'])
    of_sending = [CONDITIONS[f"Postroom{name}"] for name in ("RecipientsRefused", "BudgetSpent", "HeldMailWaiting")]
    of_sending.append(CONDITIONS["PostroomMailUncertain"])
    vault_down, unowned = CONDITIONS["PostroomVaultDown"], CONDITIONS["PostroomMailboxesUnowned"]
    assert not any(map(query, [*of_sending, vault_down]))

    tenant.deliver()
    for name in ("ada", "ada", "rcpt-450"):
        await agent.call("send", to=f"{name}@{tenant.partners}", body=".")
    await agent.call("send", to=f"data-drop@{tenant.partners}", body=".", wait=40)
    for _ in range(6):
        await agent.refusal("send", to="eve@elsewhere.test", body=".")
    moved = [
        f"postroom_feed_backlog{{{ours}}} > 0",
        f"postroom_leases_issued_total{{{ours}}} > 0",
        f'postroom_outbox_mails{{{ours}, state="queued"}} == 1',
        f"postroom_outbox_oldest_seconds{{{ours}}} > 0",
        'postroom_leases_held{service="worker"} == 1',
        "postroom_arrival_to_event_seconds_sum > 0",
        "postroom_event_loop_lag_seconds_sum > 0",
    ]
    await until_all_hold(query, of_sending + moved)

    stack.process("dovecot").kill()
    stack.vault.seal()
    reconnects = f"postroom_imap_reconnects_total{{{ours}}} > 0"
    await until_all_hold(query, [reconnects, vault_down, CONDITIONS["PostroomVaultErrors"]])
    assert not query(unowned)
    stack.stop("worker")
    await until_all_hold(
        query, [unowned, f'({CONDITIONS["PostroomServiceDown"]}) and on (service) up{{service="worker"}}']
    )
