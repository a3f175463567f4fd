"""A CA as `openssl req -x509` makes it has no keyUsage, which Python's default context refuses from 3.13 on."""

import asyncio
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import urllib3.connection

from postroom.cli.deployment.vault import VaultAccess
from postroom.contract.errors import Invalid, Unavailable
from postroom.deploy.kubernetes import create_secret, grow_volumes
from postroom.runtime.settings import MailSettings
from postroom.runtime.tls import nats_tls, trusting
from postroom.runtime.vault import Vault


@pytest.fixture(autouse=True)
def as_strict_as_python_3_13(monkeypatch):
    def strictly(make):
        def made(*arguments, **options):
            context = make(*arguments, **options)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            return context

        return made

    monkeypatch.setattr(ssl, "create_default_context", strictly(ssl.create_default_context))
    monkeypatch.setattr(
        urllib3.connection, "create_urllib3_context", strictly(urllib3.connection.create_urllib3_context)
    )


class Answer(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(201 if self.path.startswith("/api/") else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": {"version": 7}}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, key = tmp_path_factory.mktemp("ca"), "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (folder / "names").write_text("subjectAltName=IP:127.0.0.1")
    for command in (
        f"req -x509 {key} -subj /CN=ours -keyout ca.key -out ca.crt",
        f"req -x509 {key} -subj /CN=ours -keyout other.key -out other.crt",
        f"req {key} -subj /CN=server -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -extfile names -out server.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def port(folder):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.crt", folder / "server.key")
    with HTTPServer(("127.0.0.1", 0), Answer) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


async def shake_hands(port, tls, host="127.0.0.1"):
    _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=tls, server_hostname=host)
    writer.transport.abort()


async def test_the_default_context_refuses_it(folder, port):
    with pytest.raises(ssl.SSLCertVerificationError, match=r"key usage|Authority Key"):
        await shake_hands(port, ssl.create_default_context(cafile=folder / "ca.crt"))


@pytest.mark.parametrize("context", [trusting, nats_tls], ids=["mail", "nats"])
async def test_mail_and_nats_accept_it_and_still_check_the_signature_and_the_name(folder, port, context):
    await shake_hands(port, context(folder / "ca.crt"))
    with pytest.raises(ssl.SSLCertVerificationError):
        await shake_hands(port, context(folder / "other.crt"))
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        await shake_hands(port, context(folder / "ca.crt"), "mail.acme.test")
    with pytest.raises(Invalid, match="not a readable PEM file"):
        context(folder / "names")


async def test_vault_accepts_it_in_a_service_and_in_the_command(folder, port):
    address = f"https://127.0.0.1:{port}"
    settings = MailSettings(nats_password="unused", vault_addr=address, vault_ca_file=folder / "ca.crt")
    assert await Vault(settings).call("post", "anything", "token", {}) == {"data": {"version": 7}}
    assert VaultAccess(address, "token", ca_file=str(folder / "ca.crt")).write("anything", {}) == 7


def test_kubernetes_accepts_it_and_a_refusal_that_is_not_json_is_named(folder, port, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
    for name in ("namespace", "token"):
        (folder / name).write_text("mail")
    assert create_secret("credentials", {}, folder)
    with pytest.raises(Unavailable, match="refused to GET persistentvolumeclaims/data-nats-0: Unsupported method"):
        grow_volumes("nats", "1Gi", 1, folder)
