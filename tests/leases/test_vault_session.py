"""Each way in which the leases service logs in, against the real Vault."""

import asyncio
import base64
import contextlib
import json
import secrets
import ssl
import time
from urllib.parse import urlsplit

import pytest
import trustme

from postroom.contract.errors import Invalid, Unavailable
from postroom.leases.provision import KubernetesRole, VaultLayout, approle_credentials, provision
from postroom.leases.settings import LeasesSettings
from postroom.leases.vault_session import VaultSession
from tests.support.waiting import eventually


@pytest.fixture
def identity(stack, operator):
    def make(**variables):
        settings = {"NATS_PASSWORD": "unused", "VAULT_ADDR": stack.vault.address, **variables}
        operator.sets(**{f"POSTROOM_{name}": str(value) for name, value in settings.items()})
        return VaultSession(LeasesSettings.load())

    return make


async def own(identity):
    return (await identity.call("get", "auth/token/lookup-self"))["data"]


def new_token(stack, **options):
    return stack.vault.client().auth.token.create(policies=["postroom-leases"], **options)["auth"]["client_token"]


@contextlib.asynccontextmanager
async def serving(handler, tls=None):
    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            writer.write(await handler(await reader.readuntil(b"\r\n\r\n"), reader))

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)) as server:
        yield server.sockets[0].getsockname()[1]


async def test_a_token_is_renewed_and_its_file_is_read_again_once_it_is_revoked(stack, identity, tmp_path):
    (file := tmp_path / "token").write_text(f"\ufeff{(first := new_token(stack, ttl='4s'))}\r\n")
    vault = identity(VAULT_TOKEN_FILE=file)

    async def is_renewed():
        await vault.keep_alive()
        return (await own(vault)).get("last_renewal_time")

    await eventually(is_renewed)
    file.write_text(second := new_token(stack))
    stack.vault.client().auth.token.revoke(first)
    assert (await own(vault))["id"] == second


async def test_approle_logs_in_again_when_its_token_is_revoked(stack, identity):
    role_id, secret_id = stack.vault.approle_credentials()
    vault = identity(VAULT_ROLE_ID=role_id, VAULT_SECRET_ID=secret_id)
    first = await own(vault)
    stack.vault.client().auth.token.revoke(first["id"])
    assert (await own(vault))["policies"] == first["policies"] == ["postroom-leases"]


async def test_a_wrong_secret_id_is_reported_and_not_repeated(stack, identity):
    vault = identity(VAULT_ROLE_ID="no-such-role", VAULT_SECRET_ID="hunter2")
    with pytest.raises(Unavailable, match="cannot log in to Vault") as refusal:
        await vault.keep_alive()
    assert not vault.healthy and "hunter2" not in refusal.value.message


async def test_a_stale_secret_id_is_offered_once_and_a_new_one_at_once(stack, identity, tmp_path, monkeypatch):
    monkeypatch.setattr("postroom.leases.vault_session._REFUSED_LOGIN_PAUSE", 0)
    root, mount = stack.vault.client(), f"shared-{secrets.token_hex(3)}"
    root.sys.enable_auth_method("approle", path=mount)
    root.write_data(f"auth/{mount}/role/another-team", data={"token_ttl": 60})
    provision(root, VaultLayout(approle_mount=mount))
    assert "user_lockout_disable" not in root.sys.read_auth_method_tuning(mount)["data"]
    role_id, secret_id = approle_credentials(root, approle_mount=mount)
    (file := tmp_path / "secret-id").write_text("stale")
    vault = identity(VAULT_APPROLE_MOUNT=mount, VAULT_ROLE_ID=role_id, VAULT_SECRET_ID_FILE=file)
    for _ in range(8):
        with pytest.raises(Unavailable, match="tried again in an hour"):
            await vault.keep_alive()
    file.write_text(secret_id)
    assert (await own(vault))["policies"] == ["postroom-leases"]


async def test_a_replica_that_keeps_restarting_with_a_stale_secret_id_locks_no_other_out(stack, identity):
    role_id, secret_id = stack.vault.approle_credentials()
    for _ in range(8):
        with pytest.raises(Unavailable, match="cannot log in"):
            await identity(VAULT_ROLE_ID=role_id, VAULT_SECRET_ID="stale").keep_alive()
    assert (await own(identity(VAULT_ROLE_ID=role_id, VAULT_SECRET_ID=secret_id)))["policies"] == ["postroom-leases"]


async def test_kubernetes_auth_takes_the_bound_service_account_and_no_other(stack, identity, tmp_path):
    account = {"name": "postroom-leases"}

    def user():
        return f"system:serviceaccount:mail:{account['name']}"

    async def review(_head, _reader):  # What an API server answers to Vault's TokenReview.
        body = json.dumps({"status": {"authenticated": True, "user": {"username": user(), "uid": "1"}}})
        return f"HTTP/1.1 201 Created\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()

    def login():
        claims = {"sub": user(), "iat": int(time.time()), "exp": int(time.time()) + 600}
        claims["kubernetes.io"] = {"namespace": "mail", "serviceaccount": account | {"uid": "1"}}
        parts = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims, "signed"))
        (file := tmp_path / "jwt").write_bytes(b".".join(part.rstrip(b"=") for part in parts))
        how = {"ROLE": "postroom-leases", "MOUNT": mount, "JWT_FILE": file}
        return own(identity(**{f"VAULT_KUBERNETES_{name}": value for name, value in how.items()}))

    root, mount = stack.vault.client(), f"k8s-{secrets.token_hex(3)}"
    with pytest.raises(Invalid, match="Enable and configure it first"):
        provision(root, VaultLayout(kubernetes=KubernetesRole("mail", mount=mount)))
    async with serving(review) as port:
        root.sys.enable_auth_method("kubernetes", path=mount)
        config = {"kubernetes_host": f"http://127.0.0.1:{port}", "kubernetes_ca_cert": stack.mail.ca_file.read_text()}
        root.write_data(f"auth/{mount}/config", data=config | {"disable_local_ca_jwt": True})
        provision(root, VaultLayout(kubernetes=KubernetesRole("mail", mount=mount)))
        assert (await login())["policies"] == ["postroom-leases"]
        account["name"] = "postroom-worker"
        with pytest.raises(Unavailable, match="not authorized"):
            await login()


async def test_a_private_ca_is_needed_and_the_namespace_is_named(stack, identity, tmp_path):
    authority, tls, heads = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def relay(head, _reader):  # Only Vault Enterprise has namespaces, so this shows just that it is asked.
        heads.append(head)
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(stack.vault.address).port)
        with contextlib.closing(writer):
            writer.write(head.replace(b"keep-alive", b"close").replace(b"X-Vault-Namespace", b"X-Unused"))
            return await reader.read()

    async with serving(relay, tls) as port:
        how = {"VAULT_ADDR": f"https://127.0.0.1:{port}", "VAULT_TOKEN": new_token(stack), "VAULT_NAMESPACE": "mail/eu"}
        with pytest.raises(Unavailable, match="private CA"):
            await own(identity(**how))
        assert "postroom-leases" in (await own(identity(**how, VAULT_CA_FILE=tmp_path / "ca.pem")))["policies"]
    assert heads and all(b"X-Vault-Namespace: mail/eu\r\n" in head for head in heads)


@pytest.mark.parametrize("variables", [{}, {"VAULT_TOKEN": "a", "VAULT_KUBERNETES_ROLE": "b"}, {"VAULT_ROLE_ID": "a"}])
def test_exactly_one_whole_login_must_be_set(identity, variables):
    with pytest.raises(Invalid, match="POSTROOM_VAULT_ROLE_ID"):
        identity(**variables)
