"""What the chart renders. tests/deploy/slow installs it on a real API server, and runs its pods."""

import importlib
import json
import tomllib

import pytest
import yaml

from postroom.contract.fleet import Fleet
from postroom.contract.yaml_file import parse_yaml
from postroom.deploy.credentials import GENERATORS, PREVIOUS_ENCRYPTION_KEY
from postroom.dev.stack import SERVICES
from tests.deploy import values_schema
from tests.deploy.chart import EVERYTHING, EXISTING_NATS, FLEET, pods, render, template
from tests.deploy.tools import CHART, REPOSITORY, run, tool

INGRESS = {"enabled": True, "host": "mail.acme.test"}


@pytest.fixture(scope="module")
def plain():
    return render()


@pytest.fixture(scope="module")
def full():
    return render(EVERYTHING)


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def secret_keys(pod, secret):
    sources = [each for volume in pod["spec"]["volumes"] for each in volume.get("projected", {}).get("sources", ())]
    named = [each["secret"] for each in sources if each.get("secret", {}).get("name") == secret]
    return {item["key"] for each in named for item in each["items"]}


def ports(policy, direction):
    return {port["port"] for rule in policy["spec"].get(direction, ()) for port in rule["ports"]}


def test_the_chart_passes_lint_and_has_the_packages_version():
    run(tool("helm"), "lint", "--strict", CHART)
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_schema_is_what_the_comments_in_values_say():
    assert (CHART / "values.schema.json").read_text() == values_schema.render(), "Run scripts/chart-schema."


def test_two_renderings_are_identical_and_hold_no_secret(full):
    assert template(EVERYTHING).stdout == template(EVERYTHING).stdout
    assert "Secret" not in {kind for kind, _ in full}
    assert not any("lookup" in file.read_text() for file in (CHART / "templates").rglob("*.*"))


@pytest.mark.parametrize("name", SERVICES)
def test_each_service_has_its_own_objects_probes_and_time_to_drain(plain, name):
    for kind in ("Deployment", "ServiceAccount", "NetworkPolicy", "PodDisruptionBudget"):
        assert (kind, f"postroom-{name}") in plain
    pod = pods(plain)[name]
    paths = [
        pod["spec"]["containers"][0][f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")
    ]
    assert paths == ["/healthz", "/healthz", "/readyz?upgrading=ok"]
    assert pod["spec"]["terminationGracePeriodSeconds"] > int(variables(pod)["POSTROOM_DRAIN_SECONDS"]) + 5


@pytest.mark.parametrize("name", SERVICES)
def test_every_variable_is_a_setting_of_its_service(full, name):
    settings = getattr(importlib.import_module(f"postroom.{name}.settings"), f"{name.title()}Settings")
    known = {f"POSTROOM_{field.upper()}{ending}" for field in settings.model_fields for ending in ("", "_FILE")}
    assert variables(pods(full)[name]).keys() - {"TZ"} <= known


def test_every_pod_is_confined_and_has_a_network_policy(full):
    assert pods(full).keys() == {*SERVICES, "nats", "mailroom", "credentials", "volumes", "backup", "fleet", "test"}
    for name, pod in pods(full).items():
        spec = pod["spec"]
        assert (spec["enableServiceLinks"], spec["automountServiceAccountToken"]) == (False, False)
        assert spec["securityContext"]["runAsNonRoot"]
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["requests"]
        selector = full["NetworkPolicy", f"postroom-{name}"]["spec"]["podSelector"]["matchLabels"]
        assert selector.items() <= pod["metadata"]["labels"].items()


def test_a_pod_gets_only_its_own_credentials(full):
    password = "nats-password-webhooks"
    given = {name: secret_keys(pod, "postroom-credentials") for name, pod in pods(full).items()}
    assert given.pop("nats") == {*GENERATORS, PREVIOUS_ENCRYPTION_KEY} - {"admin-key", "console-secret", password}
    assert {name for name, pod in pods(full).items() if secret_keys(pod, "postroom-webhooks")} == {"nats", "webhooks"}
    assert given == {
        "worker": {"nats-password-worker"},
        "sender": {"nats-password-sender"},
        "leases": {"nats-password-leases"},
        "policy": {"nats-password-policy", "admin-key", "callout-seed"},
        "gateway": {"console-secret"},
        "fleet": {"admin-key"},
        "test": {"admin-key"},
        "webhooks": set(),
        "mailroom": set(),
        "credentials": set(),
        "volumes": set(),
        "backup": {"nats-password-policy", "admin-key"},
    }
    assert {name for name, pod in pods(full).items() if "serviceAccountToken" in str(pod["spec"]["volumes"])} == {
        "leases",
        "credentials",
        "volumes",
    }


def test_only_the_sender_reaches_smtp_and_only_the_worker_imap(plain):
    reached = {name: ports(plain["NetworkPolicy", f"postroom-{name}"], "egress") - {53, 4222} for name in SERVICES}
    assert reached == {
        "worker": {8200, 993, 143},
        "sender": {8200, 465, 587, 443},
        "leases": {8200, 443},
        "webhooks": {443},
        "policy": set(),
        "gateway": {8080},
    }


def test_policy_and_the_gateway_alone_know_and_reach_the_identity_provider():
    oidc = {"issuer": "https://id.acme.test", "clientId": "console", "existingSecret": "sso", "caSecret": "ca"}
    oidc |= {"operators": ["group:Mail Team", "sub:7"]}
    objects = render({"ingress": INGRESS | {"tlsSecret": "web"}, "oidc": oidc})
    given = {name: variables(pod) for name, pod in pods(objects).items() if name in SERVICES}
    assert {name for name in given if "POSTROOM_OIDC_ISSUER" in given[name]} == {"policy", "gateway"}
    assert {name for name in given if "POSTROOM_OIDC_CLIENT_SECRET" in given[name]} == {"gateway"}
    assert given["policy"]["POSTROOM_OIDC_OPERATORS"] == "group:Mail Team,sub:7"
    for name in ("policy", "gateway"):
        assert given[name]["POSTROOM_PUBLIC_URL"] == "https://mail.acme.test"
        assert given[name]["POSTROOM_OIDC_CLIENT_ID"] == "console"
        assert secret_keys(pods(objects)[name], "ca") == {"ca.crt"}
        assert 443 in ports(objects["NetworkPolicy", f"postroom-{name}"], "egress")


def test_connect_links_name_the_ingress_and_lead_from_the_gateway_to_leases_alone():
    hosts = {"allow": ["10.1.0.0/16", "[fd00::1]:993"]}
    objects = render({"ingress": INGRESS | {"tlsSecret": "web"}, "tenantHosts": hosts})
    given = {name: variables(pod) for name, pod in pods(objects).items() if name in SERVICES}
    assert given["leases"]["POSTROOM_PUBLIC_URL"] == "https://mail.acme.test"
    for name in ("worker", "sender", "leases", "policy", "webhooks"):
        assert given[name]["POSTROOM_TENANT_HOSTS_ALLOW"] == "10.1.0.0/16 [fd00::1]:993"
    assert given["gateway"]["POSTROOM_LEASES_URL"].startswith("http://postroom-leases.")
    selector = objects["Service", "postroom-leases"]["spec"]["selector"]
    assert objects["NetworkPolicy", "postroom-gateway"]["spec"]["egress"][-1]["to"] == [
        {"podSelector": {"matchLabels": selector}}
    ]


def test_a_components_own_settings_reach_its_pod_and_no_other():
    own = {
        "nodeSelector": {"pool": "own"},
        "tolerations": [{"key": "own", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "priorityClassName": "own",
    }
    spread = [{"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}]
    volume, mount = {"name": "own", "emptyDir": {}}, {"name": "own", "mountPath": "/own"}
    more = {"extraVolumes": [volume], "extraVolumeMounts": [mount], "topologySpreadConstraints": spread}
    more |= {"podLabels": {"own": "1"}, "podAnnotations": {"own": "1"}, "serviceAccount": {"annotations": {"a": "b"}}}
    changed = {name: EVERYTHING.get(name, {}) | own | more for name in ("sender", "nats", "mailroom", "jobs")}
    objects = render(EVERYTHING | changed)
    found = pods(objects)
    for name in ("sender", "nats", "mailroom", "credentials", "fleet", "test"):
        metadata, spec = found[name]["metadata"], found[name]["spec"]
        assert own.items() <= spec.items()
        assert volume in spec["volumes"]
        assert mount in spec["containers"][0]["volumeMounts"]
        assert {"own", "team"} <= metadata["labels"].keys()
        assert {"own", "note"} <= metadata["annotations"].keys()
    assert found["nats"]["spec"]["topologySpreadConstraints"] == spread
    assert objects["ServiceAccount", "postroom-sender"]["metadata"]["annotations"] == {"a": "b"}
    assert {"a", "helm.sh/hook"} <= objects["ServiceAccount", "postroom-credentials"]["metadata"]["annotations"].keys()
    assert "a" not in objects["Role", "postroom-credentials"]["metadata"]["annotations"]
    assert found["worker"] == pods(render(EVERYTHING))["worker"]


def test_common_labels_are_on_everything_but_what_cannot_be_changed(full):
    for each in (*full.values(), *pods(full).values()):
        labels = each["metadata"]["labels"]
        assert (labels["cost-centre"], labels["app.kubernetes.io/name"]) == ("42", "postroom")
        assert "cost-centre" not in str([each.get("spec", {}).get(key) for key in ("selector", "volumeClaimTemplates")])


@pytest.mark.parametrize(
    "values",
    [
        {"ingress": INGRESS | {"allowPlaintext": True}},
        {"ingress": INGRESS | {"annotations": {"alb.ingress.kubernetes.io/certificate-arn": "arn:aws:acm:1"}}},
        {"nats": {"service": {"type": "NodePort", "allowPlaintext": True}}},
        {"nats": {"service": {"type": "LoadBalancer"}, "tls": {"enabled": True, "certificateSecret": "tls"}}},
    ],
)
def test_what_is_exposed_renders_with_tls_or_with_the_operators_word(values):
    assert template(values, check=False).stderr == ""


def test_an_empty_list_of_ports_allows_none_rather_than_all():
    policy = render({"networkPolicy": {"oauth": {"ports": []}}})["NetworkPolicy", "postroom-leases"]
    assert [len(rule["ports"]) for rule in policy["spec"]["egress"]] == [2, 1, 1]


def test_the_fleet_file_is_valid_and_applied_after_install_upgrade_and_rollback(plain, full):
    text = full["ConfigMap", "postroom-fleet"]["data"]["fleet.yaml"]
    assert parse_yaml(Fleet, text.encode(), "fleet.yaml") == Fleet.model_validate({"tenants": FLEET})
    job = full["Job", "postroom-fleet"]
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "post-install,post-upgrade,post-rollback"
    assert job["spec"]["template"]["spec"]["containers"][0]["args"][2:] == ["--prune", "--allow-remove"]
    assert ("Job", "postroom-fleet") not in plain


def test_backups_run_by_their_schedule_and_a_restore_only_when_it_is_started(plain):
    objects = render({"backup": {"enabled": True, "schedule": "@hourly", "persistence": {"existingClaim": "mine"}}})
    backup, restore = (objects["CronJob", f"postroom-{name}"]["spec"] for name in ("backup", "restore"))
    assert (backup["schedule"], backup["suspend"], restore["suspend"]) == ("@hourly", False, True)
    assert pods(objects)["backup"]["spec"]["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "mine"}
    assert "PersistentVolumeClaim" not in {kind for kind, _ in objects}
    assert "CronJob" not in {kind for kind, _ in plain}


def test_nothing_runs_or_is_applied_during_a_restore():
    objects = render(EVERYTHING | {"backup": {"enabled": True, "restoring": True}})
    assert {objects["Deployment", f"postroom-{name}"]["spec"]["replicas"] for name in SERVICES} == {0}
    assert not {("HorizontalPodAutoscaler", "postroom-worker"), ("Job", "postroom-fleet")} & objects.keys()


def test_the_job_that_grows_the_volumes_may_touch_only_those_of_its_own_nats(plain):
    named = [name for rule in plain["Role", "postroom-volumes"]["rules"] for name in rule["resourceNames"]]
    assert named == [*(f"data-postroom-nats-{number}" for number in range(3)), "postroom-nats"]
    assert ("Role", "postroom-volumes") not in render({"nats": {"persistence": {"resize": False}}})


def test_an_autoscaled_service_leaves_its_replicas_to_the_autoscaler(full):
    assert "replicas" not in full["Deployment", "postroom-worker"]["spec"]
    assert [name for kind, name in full if kind == "HorizontalPodAutoscaler"] == ["postroom-worker"]


def test_a_large_number_stays_an_integer(full):
    assert variables(pods(full)["policy"])["POSTROOM_STORAGE_MB"] == "2000000"


def test_the_alerts_and_the_dashboard_arrive_unchanged(full):
    assert full["PrometheusRule", "postroom-alerts"]["spec"] == yaml.safe_load(
        (CHART / "files/alerts.yaml").read_text()
    )
    dashboard = full["ConfigMap", "postroom-dashboard"]["data"]["postroom.json"]
    assert json.loads(dashboard) == json.loads((CHART / "files/dashboard.json").read_text())


def test_with_an_existing_nats_and_secret_the_chart_makes_neither():
    objects = render(EXISTING_NATS)
    assert pods(objects).keys() == {*SERVICES, "fleet", "test"} - {"webhooks"}  # Its password may be missing there.
    webhooks = pods(render(EXISTING_NATS | {"webhooks": {"enabled": True}}))["webhooks"]
    assert secret_keys(webhooks, "mine") == {"nats-password-webhooks"}
    assert {variables(pod)["POSTROOM_URL"] for pod in pods(objects).values()} == {EXISTING_NATS["nats"]["url"]}
    assert secret_keys(pods(objects)["worker"], "mine") == {"nats-password-worker"}


def test_long_release_names_give_short_and_distinct_object_names():
    first, second = ({name for _, name in render(EVERYTHING, "a" * 52 + last)} for last in "xy")
    assert max(map(len, first)) <= 52
    assert not first & second


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"wroker": {}}, "wroker"),
        ({"sender": {"autoscaling": {"enable": True}}}, "enable"),
        ({"resources": {"worker": {"request": {}}}}, "request"),
        ({"nats": {"replicas": 2}}, "replicas"),
        ({"vault": {"address": "vault:8200"}}, "address"),
        ({"nats": {"enabled": False, "url": "nats://user:password@nats:4222"}}, "url"),
        ({"nats": {"enabled": False}}, "needs nats.url"),
        ({"nats": {"enabled": False, "url": "nats://nats:4222"}}, "set credentials.existingSecret"),
        ({"nats": {"tls": {"enabled": True}}}, "needs nats.tls.certificateSecret"),
        ({"nats": {"tls": {"certificateSecret": "tls"}}}, "set nats.tls.enabled"),
        ({"nats": {"service": {"type": "LoadBalancer"}}}, "nats.service.allowPlaintext"),
        ({"ingress": INGRESS}, "ingress.allowPlaintext"),
        ({"ingress": INGRESS | {"annotations": {"traefik.ingress.kubernetes.io/router.tls": "false"}}}, "plain text"),
        ({"nats": {"nodeSelektor": {}}}, "nodeSelektor"),
        ({"streams": {"storageMB": 20000}}, "larger than streams.storageMB"),
        ({"fleet": {"prune": True, "allowRemove": True}}, "at least one tenant"),
        ({"mailroom": {"enabled": True}}, "needs mailroom.existingSecret"),
        ({"leases": {"extraEnv": [{"name": "POSTROOM_VAULT_TOKEN", "value": "x"}]}}, "is a secret"),
    ],
)
def test_wrong_values_are_refused_with_the_cause(values, cause):
    done = template(values, check=False)
    assert done.returncode
    assert cause in done.stderr
