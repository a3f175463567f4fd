"""The chart on a real API server, with real controllers and a real Vault. Its pods run as local processes.

The tests of one release follow its life, so they run in order.
"""

import copy
import shutil
from contextlib import closing

import hvac
import pytest

from postroom.cli.main import run as postroom
from postroom.contract.ids import Caller
from postroom.contract.keys import hash_key, new_key
from postroom.deploy.credentials import GENERATORS
from tests.deploy.chart import EVERYTHING, EXISTING_NATS, FLEET, template
from tests.deploy.host import HTTP, Container, answers, until
from tests.deploy.slow.cluster import Cluster
from tests.deploy.slow.release import Release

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
            made.values["nats"] = {"tls": tls, "encryption": True}
            made.deploy("install")
            yield made

    def test_install_creates_the_credentials_applies_the_fleet_and_passes_a_mail(self, release):
        assert release.credentials().keys() == GENERATORS.keys()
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

    def test_a_backup_of_the_secret_and_the_volumes_restores_a_removed_release(self, release, tmp_path):
        volumes = [release.node.volumes / f"data-postroom-nats-{number}" for number in range(3)]
        earlier = release.create_key("acme.helper")
        secret = release.kubectl("get", "secret", "postroom-credentials", "--output=yaml").stdout
        release.kubectl("scale", "statefulset/postroom-nats", "--replicas=0")
        until(lambda: not release.node.running("nats"), "NATS to stop")
        for volume in volumes:
            shutil.copytree(volume, tmp_path / volume.name)
        release.kubectl("scale", "statefulset/postroom-nats", "--replicas=3")
        release.assert_its_test_passes()
        later = release.create_key("acme.helper")

        before = release.credentials()
        release.helm("uninstall", "--wait", "--cascade=foreground")
        assert release.credentials() == before
        until(lambda: not release.node.running("nats"), "NATS to stop")
        release.kubectl("delete", "secret", "postroom-credentials")
        for volume in volumes:
            shutil.rmtree(volume)
            shutil.copytree(tmp_path / volume.name, volume)
        release.kubectl("create", "--filename=-", input=secret)
        release.deploy("install")

        assert release.credentials() == before
        assert release.call(earlier, "mailboxes")["ok"]
        assert release.call(later, "mailboxes")["error"]["code"] == "unauthenticated"
        release.assert_its_test_passes()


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
