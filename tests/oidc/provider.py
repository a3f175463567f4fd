"""An OpenID Connect provider that others wrote: npm's `oidc-provider`, which the OpenID Foundation has certified."""

import contextlib
import json
import secrets
import subprocess
import time
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from postroom.dev import servers
from postroom.dev.ports import LOOPBACK, accepts
from tests.support.waiting import TIMEOUT

VERSION = "8.8.1"
CLIENT_ID, CLIENT_SECRET = "postroom-console", "a secret: 100% +odd"


def _install(folder):
    command = ["npm", "install", "--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder]
    subprocess.run([*command, f"oidc-provider@{VERSION}"], check=True)


@contextlib.contextmanager
def node(script, port, *arguments):
    with subprocess.Popen(["node", Path(__file__).with_name(script), *map(str, arguments)]) as process:
        try:
            deadline = time.monotonic() + TIMEOUT
            while not accepts(LOOPBACK, port):
                assert process.poll() is None and time.monotonic() < deadline, f"{script} did not start"
                time.sleep(0.05)
            yield
        finally:
            process.kill()


def new_key(algorithm="RS256"):
    """A private JWK."""
    key = rsa.generate_private_key(65537, 2048) if algorithm == "RS256" else ec.generate_private_key(ec.SECP256R1())
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True) | {
        "kid": secrets.token_hex(4),
        "key_ops": ["sign", "verify"],
    }


class Provider:
    def __init__(self, folder, port, public_url):
        self.port, self.public_url = port, public_url
        self.issuer = f"http://localhost:{port}"  # For a browser, another site than the gateway's 127.0.0.1.
        self.keys = [new_key()]
        self._file = folder / "provider.json"
        self._accounts = {}
        self._running = contextlib.ExitStack()

    def start(self):
        self.save()
        self._running.enter_context(node("provider.mjs", self.port, self._file))

    def stop(self):
        self._running.close()

    def save(self, seconds=600):
        """ID tokens last for `seconds` from now on."""
        redirect = f"{self.public_url}/console/sso/callback"
        settings = {
            "library": str(servers.unpack_once(f"oidc-provider-{VERSION}", _install)),
            "clients": [{"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "redirect_uris": [redirect]}],
            "issuer": self.issuer,
            "port": self.port,
            "keys": self.keys,
            "accounts": self._accounts,
            "seconds": seconds,
        }
        self._file.write_text(json.dumps(settings))

    def add_account(self, account, **claims):
        self._accounts[account] = claims
        self.save()

    def token(self, *groups, key=None, **changes):
        """A token under the provider's key, with claims that it would not be talked into. None drops a claim."""
        key = key or self.keys[0]
        claims = {"iss": self.issuer, "aud": self.public_url, "sub": "u-1", "exp": int(time.time()) + 600}
        claims |= {"name": "Ada Lovelace", "groups": groups, "jti": secrets.token_hex(8), **changes}
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, jwt.PyJWK(key), headers={"kid": key["kid"]})
