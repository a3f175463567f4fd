"""A real Kubernetes control plane on loopback: etcd, kube-apiserver and the controllers that make pods."""

import json
import secrets
import ssl

import httpx
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from postroom.dev.process import ProcessSpec
from tests.deploy.host import until
from tests.deploy.tools import run, tool

CONTROLLERS = "deployment,replicaset,statefulset,job,serviceaccount,garbagecollector,root-ca-cert-publisher"


class Cluster:
    def __init__(self, host):
        self.host = host
        self.address = host.address("kubernetes")
        self.url = f"https://{self.address}:6443"
        self.authority = trustme.CA()
        self.token = secrets.token_hex()
        folder = host.folder / "cluster"
        folder.mkdir()
        self.ca_file, self.config = folder / "ca.crt", folder / "kubeconfig"
        self._write_files(folder)
        self.api = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.token}"},
            verify=ssl.create_default_context(cafile=self.ca_file),
            trust_env=False,
            timeout=60,
        )
        etcd, peer = f"http://{self.address}:2379", f"http://{self.address}:2380"
        programs = {
            "etcd": {
                **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), etcd),
                **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peer),
                "initial-cluster": f"default={peer}",
            },
            "kube-apiserver": {
                "etcd-servers": etcd,
                **dict.fromkeys(("bind-address", "advertise-address"), self.address),
                "endpoint-reconciler-type": "none",
                **dict.fromkeys(("tls-cert-file", "tls-private-key-file"), "server.pem"),
                **dict.fromkeys(("service-account-key-file", "service-account-signing-key-file"), "accounts.key"),
                "service-account-issuer": self.url,
                "service-cluster-ip-range": "10.96.0.0/16",
                "token-auth-file": "tokens.csv",
                "authorization-mode": "RBAC",
                "disable-admission-plugins": "StorageObjectInUseProtection",  # Its controller does not run here.
            },
            "kube-controller-manager": {
                "kubeconfig": self.config,
                "controllers": CONTROLLERS,
                "root-ca-file": self.ca_file,
                "leader-elect": "false",
                "secure-port": 0,
            },
        }
        for name, options in programs.items():
            arguments = [tool(name), *(f"--{option}={value}" for option, value in options.items())]
            host.supervisor.add(name, ProcessSpec(arguments, lambda: True, folder=folder)).start()
            if name == "kube-apiserver":
                until(self._ready, name)

    def kubectl(self, *arguments, **options):
        cache = self.config.with_name("cache")
        return run(tool("kubectl"), f"--kubeconfig={self.config}", f"--cache-dir={cache}", *arguments, **options)

    def helm(self, *arguments, **options):
        return run(tool("helm"), f"--kubeconfig={self.config}", *arguments, timeout=900, **options)

    def create(self, **manifest):
        self.kubectl("apply", "--filename=-", input=json.dumps(manifest))

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create(apiVersion="v1", kind="Namespace", metadata={"name": name, "labels": labels})
        until(lambda: self.api.get(f"/api/v1/namespaces/{name}/serviceaccounts/default").is_success, "its account")

    def _ready(self):
        try:
            return self.api.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def _write_files(self, folder):
        self.authority.cert_pem.write_to_path(self.ca_file)
        self.authority.issue_cert(self.address).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        form = (
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (folder / "accounts.key").write_bytes(rsa.generate_private_key(65537, 2048).private_bytes(*form))
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.touch(0o600)
        self.config.write_text(json.dumps(config))
