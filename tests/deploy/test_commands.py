"""The commands that deployments run, by themselves."""

import json
import ssl
import stat
import sys

import pytest
import trustme

from postroom.cli.main import run as postroom
from postroom.deploy.credentials import GENERATORS
from postroom.deploy.volumes import fill_volumes
from postroom.dev import servers
from postroom.runtime.nats_config import CORE_USERS
from postroom.runtime.nkeys import new_seed, public_key
from tests.deploy.tools import run


@pytest.fixture
def folder(tmp_path, capsys):
    assert postroom(["setup", "credentials", str(tmp_path / "credentials")]) == 0
    return tmp_path / "credentials"


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def nats_accepts(file, **environment):
    run(servers.require(servers.NATS).path, "-t", "--config", file, env=environment)


def test_credentials_are_private_distinct_and_never_printed(folder, capsys):
    made = contents(folder)
    assert made.keys() == GENERATORS.keys()
    assert len(set(made.values())) == len(made)
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}
    printed = "".join(capsys.readouterr())
    assert "admin-key" in printed
    assert not any(secret in printed for secret in made.values())


def test_a_second_run_replaces_only_what_is_missing_or_named(folder):
    before = contents(folder)
    (folder / "console-secret").unlink()
    assert postroom(["setup", "credentials", str(folder), "--rotate", "admin-key"]) == 0
    assert dict(contents(folder).items() - before.items()).keys() == {"admin-key", "console-secret"}


def test_a_mistyped_name_rotates_nothing(folder, capsys):
    before = contents(folder)
    assert postroom(["setup", "credentials", str(folder), "--rotate", "admin-key", "--rotate", "admin"]) != 0
    assert "There are: admin-key," in capsys.readouterr().err
    assert contents(folder) == before


def test_an_encryption_key_that_stored_data_may_need_is_never_lost(folder):
    first = contents(folder)["nats-encryption-key"]
    rotate = ["setup", "credentials", str(folder), "--rotate", "nats-encryption-key"]
    assert postroom(rotate) == 0
    assert postroom(rotate) != 0
    assert contents(folder)["nats-encryption-key-previous"] == first


def test_a_previous_encryption_key_is_given_to_a_single_node_and_refused_for_a_cluster(folder, capsys):
    assert postroom(["setup", "credentials", str(folder), "--rotate", "nats-encryption-key"]) == 0
    arguments = ["nats-config", f"--credentials={folder}", "--store-dir=data", "--encrypt"]
    assert postroom(arguments) == 0
    assert f'prev_key: "{contents(folder)["nats-encryption-key-previous"]}"' in capsys.readouterr().out
    assert postroom([*arguments, "--peer=127.0.0.1:6222"]) != 0
    assert "one at a time" in capsys.readouterr().err


def test_what_nats_config_prints_fits_into_an_existing_server(installed_servers, tmp_path, capsys):
    assert postroom(["nats-config", "--json"]) == 0
    (tmp_path / "postroom.conf").write_text(json.loads(capsys.readouterr().out)["config"])
    (tmp_path / "nats.conf").write_text("jetstream {}\ninclude postroom.conf\n")
    passwords = {f"POSTROOM_NATS_PASSWORD_{user.upper()}": "secret" for user in CORE_USERS}
    nats_accepts(tmp_path / "nats.conf", POSTROOM_CALLOUT_ISSUER=public_key(new_seed()), **passwords)


def test_a_password_that_a_person_saved_stays_one_text(installed_servers, folder, tmp_path):
    for user in ("worker", "route"):
        (folder / f"nats-password-{user}").write_bytes(b'\xef\xbb\xbf1x "$a" #@/\r\n')
    file = tmp_path / "nats.conf"
    arguments = [f"--credentials={folder}", f"--store-dir={tmp_path}", "--peer=127.0.0.1:6222", "--encrypt"]
    assert postroom(["nats-config", *arguments, f"--output={file}"]) == 0
    nats_accepts(file)
    assert r'password: "1x \"$a\" #@/"' in file.read_text()
    assert contents(folder)["callout-seed"] not in file.read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nats-config", "--encrypt"], "need --store-dir"),
        (["nats-config", "--store-dir=data", "--encrypt"], "need --credentials"),
        (["nats-config", "--store-dir=data", "--tls-cert=tls.crt"], "both --tls-cert and --tls-key"),
        (["nats-config", "--credentials=nowhere"], "Cannot read nowhere/callout-seed"),
        (["setup", "secret", "postroom"], "not a Kubernetes pod"),
        (["selftest", "--from=acme.helper"], "go together"),
    ],
)
def test_a_wrong_call_says_what_is_missing(arguments, cause, capsys, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert postroom(arguments) != 0
    assert cause in capsys.readouterr().err


def test_the_health_check_loads_only_the_standard_library():
    listing = "import sys; before = set(sys.modules); import postroom.deploy.probe; print(*set(sys.modules) - before)"
    loaded = {name.partition(".")[0] for name in run(sys.executable, "-c", listing).stdout.split()}
    assert loaded - sys.stdlib_module_names == {"postroom"}


def test_the_demos_authority_cannot_vouch_for_a_real_mail_server(tmp_path):
    fill_volumes(tmp_path)
    authority = trustme.CA.from_pem(*((tmp_path / "mail/mail" / name).read_bytes() for name in ("ca.pem", "ca.key")))

    def shake_hands(name):
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(serving)
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        trusting = ssl.create_default_context(cafile=tmp_path / "worker/demo-ca.pem")
        client, server = trusting.wrap_bio(down, up, server_hostname=name), serving.wrap_bio(up, down, server_side=True)
        for side in (client, server):
            with pytest.raises(ssl.SSLWantReadError):
                side.do_handshake()
        client.do_handshake()

    shake_hands("mail.postroom.test")
    with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree"):
        shake_hands("imap.example.com")
