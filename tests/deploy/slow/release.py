"""One release of the chart in a namespace of its own, and what its operator does with it."""

import json
import re
import secrets
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial

import httpx

from postroom.deploy.credentials import GENERATORS
from postroom.dev.stack import SERVICES
from tests.deploy.chart import FLEET
from tests.deploy.host import HTTP, until
from tests.deploy.slow.node import Node
from tests.deploy.tools import CHART, run


class Release:
    def __init__(self, cluster, outside, namespace, audience="", code=None):
        """`code` has the variables that make `postroom` an earlier release."""
        self.cluster, self.namespace = cluster, namespace
        cluster.restricted_namespace(namespace)
        role = [f"--kubernetes-namespace={namespace}", *([f"--kubernetes-audience={audience}"] if audience else [])]
        login = {"VAULT_ADDR": outside.vault.address, "VAULT_TOKEN": outside.vault.root_token}
        command = [sys.executable, "-m", "postroom", "vault", "init", *role, "--no-approle"]
        self.prepare_vault = lambda **code: run(*command, env=login | code, cwd=outside.folder)
        self.prepare_vault(**code or {})
        hosts = {"vault.acme.test": "127.0.0.1", "nats.acme.test": cluster.host.address("their-nats")}
        self.node = Node(cluster, namespace, hosts)
        self.store_secret("mail-ca", {"ca.crt": outside.mail.ca_file.read_text()})
        self.values = {name: {"replicas": 1} for name in SERVICES} | {
            "fleet": {"tenants": FLEET},
            "vault": {"address": outside.vault.address.replace("127.0.0.1", "vault.acme.test"), "audience": audience},
            "mail": {"caSecret": "mail-ca"},
            "test": {"mailFrom": "acme.helper", "mailTo": "partner.ada"},
        }

    def close(self):
        self.node.close()

    def store_secret(self, name, data):
        metadata = {"name": name, "namespace": self.namespace}
        self.cluster.create(apiVersion="v1", kind="Secret", metadata=metadata, stringData=data)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *arguments, **options)

    def helm(self, verb, *arguments, **options):
        return self.cluster.helm(verb, f"--namespace={self.namespace}", "postroom", *arguments, **options)

    def deploy(self, verb, check=True, chart=CHART, **changed):
        values = json.dumps(self.values | changed)
        return self.helm(verb, chart, "--values=-", "--wait", "--timeout=8m", input=values, check=check)

    def assert_its_test_passes(self):
        self.helm("test")
        assert "A mail went from support@acme.test to ada@partner.test." in self.node.logs["test"]

    def credentials(self):
        return self.node.secret("postroom-credentials")

    def rotate(self, *names):
        patch = {"stringData": {name: GENERATORS[name]() for name in names}}
        self.kubectl("patch", "secret", "postroom-credentials", "--patch", json.dumps(patch))

    def restart_nats(self, pods):
        old = self.node.running("nats")
        self.kubectl("delete", "pod", pods)
        until(lambda: any(each not in old for each in self.node.running("nats")), "a new pod")
        self.kubectl("wait", "--for=condition=Ready", "pod", pods, "--timeout=5m")

    def run_job(self, cron_job):
        """What it printed last."""
        name = f"{cron_job}-{secrets.token_hex(2)}"
        self.kubectl("create", "job", name, f"--from=cronjob/postroom-{cron_job}")

        def ended():
            status = json.loads(self.kubectl("get", "job", name, "--output=json").stdout)["status"]
            return {each["type"] for each in status.get("conditions", ())} & {"Complete", "Failed"}

        assert until(ended, name, timeout=300) == {"Complete"}, self.node.logs["backup"]
        return self.node.logs["backup"]

    def gauge(self, name):
        with suppress(httpx.TransportError, IndexError):
            text = HTTP.get(f"http://{self.node.running('policy')[-1].address}:8080/metrics").text
            return float(re.search(rf"^{name} (.*)", text, re.MULTILINE)[1])

    def create_key(self, agent):
        """As the docs do it, with `kubectl exec deploy/postroom-policy`."""
        return json.loads(self.node.execute("policy", "postroom", "key", "create", agent, "--json"))["key"]

    def call(self, key, action, **request):
        """The gateway's answer. As any client should, it asks again while the fleet says that it may."""
        url = f"http://{self.node.service_address('postroom-gateway')}:10080/v1/{action}"

        def settled():
            with suppress(httpx.TransportError):
                answer = HTTP.post(url, json=request, headers={"Authorization": f"Bearer {key}"}).json()
                return (answer["ok"] or not answer["error"]["retryable"]) and answer

        return until(settled, f"an answer to {action}", timeout=480)

    def mailboxes(self):
        rows = self.call(self.credentials()["admin-key"], "health")["result"]["mailboxes"]
        return {f"{row['tenant']}.{row['mailbox']}" for row in rows}

    @contextmanager
    def passing_mail(self):
        """Ada writes to support all through the block. Each mail must arrive, once."""
        writer, reader = self.create_key("partner.ada"), self.create_key("acme.helper")
        token, answers, ending = secrets.token_hex(4), {}, threading.Event()

        def send(subject):
            mail = {"to": ["support@acme.test"], "subject": subject, "body": "Hi", "idempotency_key": subject}
            answer = self.call(writer, "send", **mail)
            # While NATS and policy differ on the callout seed, a good key is refused.
            return (answer["ok"] or answer["error"]["code"] != "unauthenticated") and answer

        def write():
            while not ending.wait(2):
                subject = f"{token} {len(answers)}"
                answers[subject] = until(partial(send, subject), "the key to work", timeout=480)

        def arrived():
            found = self.call(reader, "search", subject=token, limit=200)["result"]["messages"]
            return sorted(mail["subject"] for mail in found)

        writing = threading.Thread(target=write, daemon=True)
        writing.start()
        try:
            yield
        finally:
            ending.set()
            writing.join()
        assert answers
        assert [answer for answer in answers.values() if not answer["ok"]] == []
        until(lambda: set(arrived()) == answers.keys(), "every mail to arrive")
        assert arrived() == sorted(answers)
