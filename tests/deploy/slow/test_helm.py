"""The chart on a real API server, with real controllers and a real Vault. Its pods run as local processes.

The tests of one release follow its life, so they run in order.
"""

import copy
import json
from contextlib import closing

import hvac
import pytest
from cryptography import x509

from postroom.cli.main import run as postroom
from postroom.contract.ids import Caller
from postroom.contract.keys import hash_key, new_key
from postroom.deploy.credentials import GENERATORS
from postroom.runtime import stores
from tests.deploy.chart import EVERYTHING, EXISTING_NATS, FLEET, template
from tests.deploy.host import HTTP, Container, answers, until
from tests.deploy.slow.cluster import Cluster
from tests.deploy.slow.release import Release
from tests.release.released import Released

pytestmark = pytest.mark.timeout(1200)
THEIR_NATS = """
listen: "0.0.0.0:4222"
http: "0.0.0.0:8222"
jetstream {store_dir: "/etc/nats/data", max_file_store: 20GB, domain: hub}
feature_flags {js_ack_fc_v2: true}
"""


@pytest.fixture(scope="module")
def cluster(host):
    made = Cluster(host)
    for kind in ("PodMonitor", "PrometheusRule"):  # Only so that the kinds exist: their schemas are the operator's.
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": "monitoring.coreos.com", "scope": "Namespaced"}
        spec["names"] = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        name = {"name": f"{kind.lower()}s.monitoring.coreos.com"}
        made.create(apiVersion="apiextensions.k8s.io/v1", kind="CustomResourceDefinition", metadata=name, spec=spec)
    made.create(apiVersion="scheduling.k8s.io/v1", kind="PriorityClass", metadata={"name": "mail"}, value=1)
    growing = {"metadata": {"name": "growing"}, "provisioner": "test", "allowVolumeExpansion": True}
    made.create(apiVersion="storage.k8s.io/v1", kind="StorageClass", **growing)
    made.restricted_namespace("gate")
    return made


@pytest.fixture(scope="module")
def outside(make_module_stack, cluster):
    """The team's own Vault, which trusts the cluster, and a mail provider."""
    stack = make_module_stack([])
    for mailbox, address in (("acme.support", "support@acme.test"), ("partner.ada", "ada@partner.test")):
        stack.vault.write_secret(mailbox, stack.mail.secret(address))
    vault = stack.vault.client()
    vault.sys.enable_auth_method("kubernetes")
    trust = {"kubernetes_host": cluster.url, "kubernetes_ca_cert": cluster.ca_file.read_text()}
    trust |= {"token_reviewer_jwt": cluster.token, "disable_local_ca_jwt": True}
    vault.write_data("auth/kubernetes/config", data=trust)
    return stack


@pytest.mark.parametrize("values", [{}, EVERYTHING, EXISTING_NATS], ids=["defaults", "everything", "existing NATS"])
def test_the_api_server_accepts_every_object_under_pod_security_restricted(cluster, values):
    gate = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    cluster.kubectl(*gate, input=template(values, namespace="gate").stdout)


def test_that_gate_refuses_a_pod_that_may_be_root(cluster):
    rendered = template({"podSecurityContext": {"runAsNonRoot": False}}, namespace="gate").stdout
    done = cluster.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f", "-", input=rendered, check=False)
    assert done.returncode
    assert "PodSecurity" in done.stderr


def sizes(release):
    """Of the claims of NATS, and of their template."""
    found = release.kubectl("get", "pvc,statefulset", "--selector=app.kubernetes.io/component=nats", "--output=json")
    claims = [each["spec"].get("volumeClaimTemplates", [each])[0] for each in json.loads(found.stdout)["items"]]
    return [claim["spec"]["resources"]["requests"]["storage"] for claim in claims]


def subjects(release, key):
    return sorted(mail["subject"] for mail in release.call(key, "search", limit=200)["result"]["messages"])


class TestWithItsOwnNats:
    """Three nodes, with TLS and encryption."""

    @pytest.fixture(scope="class")
    @classmethod
    def release(cls, cluster, outside):
        with closing(Release(cluster, outside, "own", audience="vault")) as made:
            nodes = [cluster.host.address(f"postroom-nats-{number}") for number in range(3)]
            issued = cluster.authority.issue_cert(made.node.service_address("postroom-nats"), *nodes)
            files = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
            files["ca.crt"] = cluster.authority.cert_pem
            made.store_secret("nats-tls", {name: blob.bytes().decode() for name, blob in files.items()})
            tls = {"enabled": True, "certificateSecret": "nats-tls", "caSecret": "nats-tls"}
            made.values["nats"] = {"tls": tls, "encryption": True, "persistence": {"storageClass": "growing"}}
            made.values["backup"] = {"enabled": True}
            made.deploy("install")
            yield made

    def test_install_creates_the_credentials_applies_the_fleet_and_passes_a_mail(self, release):
        assert (release.credentials() | release.node.secret("postroom-webhooks")).keys() == GENERATORS.keys()
        assert release.mailboxes() == {"acme.support", "partner.ada"}
        release.assert_its_test_passes()
        assert release.node.restarts == []
        record = release.cluster.helm("get", "all", "-n", "own", "postroom").stdout
        assert not any(secret in record for secret in release.credentials().values())

    def test_nats_requires_tls_and_keeps_three_encrypted_copies(self, release):
        host = release.cluster.host
        for number in range(3):
            monitor = f"http://{host.address(f'postroom-nats-{number}')}:8222"
            assert HTTP.get(f"{monitor}/varz").json()["tls_required"]
            files = list(release.node.volumes.glob(f"data-postroom-nats-{number}/**/EVENTS/msgs/*.blk"))
            assert files
            assert not any(b"acme" in file.read_bytes() for file in files)
        logs = [each.log() for name, each in host.supervisor.processes.items() if name.startswith("postroom-nats")]
        assert "TLS handshake error" not in "".join(logs)
        assert all(line.startswith("ok ") for line in release.node.logs["test"].strip().splitlines())

    def test_vault_admits_the_token_of_leases_and_of_no_other_service(self, release, outside):
        def log_in(account):
            token = release.kubectl("create", "token", f"postroom-{account}", "--audience=vault").stdout.strip()
            return outside.vault.client().auth.kubernetes.login("postroom-leases", token)["auth"]["policies"]

        assert log_in("leases") == ["postroom-leases"]
        with pytest.raises(hvac.exceptions.Forbidden):
            log_in("worker")

    def test_an_upgrade_keeps_the_credentials_and_applies_the_new_fleet(self, release):
        before = release.credentials()
        release.values["fleet"] = {"tenants": FLEET | {"late": {"mailboxes": {"info": {"address": "info@late.test"}}}}}
        release.deploy("upgrade", worker={"replicas": 2})
        assert release.credentials() == before
        assert "late.info" in release.mailboxes()

    def test_a_removal_fails_the_upgrade_until_it_is_allowed(self, release):
        emptied = {"tenants": FLEET | {"late": {"mailboxes": {}}}}
        assert release.deploy("upgrade", check=False, fleet=emptied).returncode
        assert "late.info" in release.node.logs["fleet"]
        assert "late.info" in release.mailboxes()
        release.values["fleet"] = {"tenants": FLEET, "prune": True, "allowRemove": True}
        release.deploy("upgrade")
        assert release.mailboxes() == {"acme.support", "partner.ada"}

    def test_a_rollback_applies_the_earlier_fleet(self, release):
        release.helm("rollback", "2", "--wait", "--timeout=8m")
        assert "late.info" in release.mailboxes()

    def test_a_rolling_restart_rotates_the_keys_and_passwords_of_the_services_and_loses_no_mail(self, release):
        old = release.credentials()
        release.values["credentials"] = {"revision": 2}
        with release.passing_mail():
            release.rotate(*GENERATORS.keys() - {"nats-password-route", "nats-encryption-key"})
            release.deploy("upgrade")
        release.assert_its_test_passes()
        assert release.call(old["admin-key"], "health")["error"]["code"] == "unauthenticated"

    def test_replacing_one_volume_at_a_time_rotates_the_encryption_key_and_loses_no_mail(self, release):
        with release.passing_mail():
            release.rotate("nats-encryption-key")
            for number in range(3):
                release.kubectl("delete", "pvc", f"data-postroom-nats-{number}", "--wait=false")
                release.restart_nats(f"postroom-nats-{number}")
        release.assert_its_test_passes()

    def test_restarting_all_nodes_together_rotates_the_route_password(self, release):
        release.rotate("nats-password-route")
        release.restart_nats("--selector=app.kubernetes.io/component=nats")
        release.assert_its_test_passes()

    def test_policy_reports_the_end_of_the_certificate_and_a_lost_node(self, release):
        ends = x509.load_pem_x509_certificate(release.node.secret("nats-tls")["tls.crt"].encode()).not_valid_after_utc
        until(lambda: release.gauge("postroom_nats_certificate_expiry_timestamp_seconds") == ends.timestamp(), "it")
        for nodes in (2, 3):
            release.kubectl("scale", "statefulset/postroom-nats", f"--replicas={nodes}")
            until(lambda nodes=nodes: release.gauge("postroom_nats_copies_missing") == 3 - nodes, f"{nodes} copies")

    def test_an_upgrade_grows_the_volumes_and_the_streams_and_restarts_no_node(self, release):
        nodes = release.node.running("nats")
        release.values["nats"]["persistence"]["size"] = "20Gi"
        release.values["streams"] = {"storageMB": 16384}
        release.deploy("upgrade")
        assert sizes(release) == ["20Gi"] * 4
        assert release.node.running("nats") == nodes
        assert HTTP.get(f"http://{nodes[0].address}:8222/jsz").json()["reserved_storage"] > 16000 * 2**20

    def test_a_backup_taken_under_traffic_restores_a_removed_release_onto_empty_volumes(self, release):
        earlier = release.create_key("acme.helper")
        secret = release.kubectl("get", "secret", "postroom-credentials", "--output=yaml").stdout
        with release.passing_mail():
            until(lambda: release.call(earlier, "has_unread")["result"]["count"], "mail to come")
            assert "Entries exported" in release.run_job("backup")
        later, received = release.create_key("acme.helper"), subjects(release, earlier)

        before = release.credentials()
        release.helm("uninstall", "--wait", "--cascade=foreground")
        assert release.credentials() == before
        until(lambda: not release.node.running("nats"), "NATS to stop")
        release.kubectl("delete", "secret", "postroom-credentials")
        release.kubectl("delete", "pvc", "--selector=app.kubernetes.io/component=nats")
        release.kubectl("create", "--filename=-", input=secret)
        release.deploy("install", backup={"enabled": True, "restoring": True})
        assert "Restored" in release.run_job("restore")
        release.deploy("upgrade")

        assert release.call(earlier, "mailboxes")["ok"]
        assert release.call(later, "mailboxes")["error"]["code"] == "unauthenticated"
        admin = before["admin-key"]
        until(lambda: not release.call(admin, "list_outbox", state="queued")["result"]["outgoing"], "the outbox")
        assert subjects(release, earlier) == received
        release.assert_its_test_passes()
        until(lambda: release.gauge("postroom_nats_copies_missing") == 0, "three copies")
        for node in release.node.running("nats"):
            assert HTTP.get(f"http://{node.address}:8222/jsz").json()["streams"] == len(stores.STREAMS)


class TestFromTheReleasedChart:
    """The chart and the code of 0.1.0, with three nodes and its default values."""

    @pytest.fixture(scope="class")
    @classmethod
    def release(cls, cluster, outside, tmp_path_factory):
        released = Released(tmp_path_factory.mktemp("released"))
        with closing(Release(cluster, outside, "released", code=released.path)) as made:
            made.node.images["postroom:released"] = released.path
            webhooks = made.values.pop("webhooks")
            made.deploy("install", chart=released.folder / "charts" / "postroom", image={"tag": "released"})
            made.values["webhooks"] = webhooks
            yield made

    def test_an_upgrade_keeps_the_keys_the_feed_and_the_waiting_mail(self, release, outside):
        admin, helper = release.credentials()["admin-key"], release.create_key("acme.helper")

        def call(key, action, **request):
            answer = release.call(key, action, **request)
            assert answer["ok"], answer
            return answer["result"]

        def claim(subject):
            events = call(helper, "next", wait=5, max=100)["events"]
            return next((each for each in events if each["event"]["data"].get("subject") == subject), None)

        assert not release.call(helper, "list_threads")["ok"]  # It is the released code that answers.
        outside.deliver("support@acme.test", sender="ada@partner.test", subject="Answered")
        question = until(lambda: claim("Answered"), "the first mail")["event"]["data"]
        assert call(helper, "reply", uid=question["uid"], body="Yes.", wait=60)["state"] == "sent"
        outside.deliver("support@acme.test", sender="ada@partner.test", subject="Waiting")
        call(admin, "pause", target="acme")
        queued = call(helper, "send", to=["ada@partner.test"], subject="Queued", body="Hi")

        release.prepare_vault()
        release.deploy("upgrade")

        assert call(helper, "list_threads")["threads"]
        assert call(helper, "outbox", id=queued["id"])["state"] == "queued"
        call(admin, "resume", target="acme")
        until(lambda: call(helper, "outbox", id=queued["id"])["state"] == "sent", "the waiting mail to go")
        until(lambda: claim("Waiting"), "the event that was waiting")
        assert release.call(helper, "reply", uid=question["uid"], body="Yes.")["error"]["code"] == "already_replied"
        arrived = [mail["Subject"] for mail in outside.mail.messages("ada@partner.test")]
        assert (arrived.count("Queued"), arrived.count("Re: Answered")) == (1, 1)
        release.assert_its_test_passes()

    def test_volumes_that_cannot_grow_fail_the_upgrade_before_it_changes_anything(self, release):
        assert release.deploy("upgrade", check=False, nats={"persistence": {"size": "20Gi"}}).returncode
        assert "resize" in release.node.logs["volumes"]
        assert sizes(release) == ["10Gi"] * 4


class TestWithAnExistingNats:
    """One node, with a JetStream domain and the longer acknowledgement subjects that name it."""

    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls, tmp_path_factory):
        made = tmp_path_factory.mktemp("operator")
        assert postroom(["setup", "credentials", str(made / "credentials")]) == 0
        return made

    @pytest.fixture(scope="class")
    @classmethod
    def release(cls, cluster, outside):
        with closing(Release(cluster, outside, "existing")) as made:
            made.values |= {
                "nats": {"enabled": False, "url": "nats://nats.acme.test:4222"},
                "streams": {"replicas": 1},
                "credentials": {"existingSecret": "mine"},
            }
            yield made

    def hand_out(self, release, folder):
        """Give the credentials to the cluster and to NATS, which is started again."""
        create = ["create", "secret", "generic", "mine", f"--from-file={folder}/credentials"]
        release.kubectl("apply", "--filename=-", input=release.kubectl(*create, "--dry-run=client", "-oyaml").stdout)
        assert postroom(["nats-config", f"--credentials={folder}/credentials", f"--output={folder}/postroom"]) == 0
        (folder / "nats.conf").write_text(THEIR_NATS + (folder / "postroom").read_text())
        host = release.cluster.host
        for name, process in list(host.supervisor.processes.items()):
            if name.startswith("their-nats"):
                process.stop()
        address, command = host.address("their-nats"), ["nats-server", "--config", "/etc/nats/nats.conf"]
        host.start(Container("their-nats", "nats", command, address, mounts={"/etc/nats": folder}))
        until(lambda: answers(f"http://{address}:8222/healthz"), "NATS")

    def test_one_install_brings_up_the_fleet_and_a_mailroom_whose_key_is_in_the_values(self, release, folder, outside):
        self.hand_out(release, folder)
        key = new_key(Caller("acme", "sorter"))
        release.store_secret("mailroom", {"api-key": key})
        tenants = copy.deepcopy(FLEET)
        tenants["acme"]["agents"]["sorter"] = {"mailboxes": {"support": ["read", "organize"]}, "keys": [hash_key(key)]}
        release.values |= {"fleet": {"tenants": tenants}, "mailroom": {"enabled": True, "existingSecret": "mailroom"}}
        release.deploy("install")
        release.assert_its_test_passes()
        outside.deliver("support@acme.test", subject="Weekly", headers={"List-Id": "<weekly.partner.test>"})
        until(lambda: list((release.node.volumes / "postroom-mailroom").rglob("*.md")), "it to be archived")
        assert release.node.restarts == []

    def test_a_rotation_reaches_nats_first_and_then_the_pods(self, release, folder):
        rotated = ("--rotate=callout-seed", "--rotate=nats-password-sender")
        assert postroom(["setup", "credentials", str(folder / "credentials"), *rotated]) == 0
        self.hand_out(release, folder)
        release.deploy("upgrade", credentials={"existingSecret": "mine", "revision": 2})
        release.assert_its_test_passes()
