"""A local OAuth2 provider: authorization, token and introspection endpoints. It is as strict as the strictest."""

import base64
import hashlib
import json
import secrets
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

GRAPH = "https://graph.microsoft.com/"


@dataclass
class Application:
    """One client, whose tokens log in as `login`. A refresh token works once."""

    login: str
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    secret: str = field(default_factory=lambda: secrets.token_hex(12))
    refresh_token: str = field(default_factory=lambda: secrets.token_hex(16))
    life: int = 3600
    is_down: bool = False
    before_answer: object = None
    issued: list = field(default_factory=list)
    refusals: int = 0
    codes: dict = field(default_factory=dict)
    may_use_graph: bool = True
    key: object = None


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.applications, self.tokens, self.graph_tokens, self.lock = {}, {}, {}, threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, login, **settings):
        application = Application(login, **settings)
        self.applications[application.id] = application
        return application

    def grant(self, application, **changes):
        """The fields of its grant in Vault."""
        fields = {"token_url": f"{self.url}/token", "client_id": application.id, "client_secret": application.secret}
        return fields | {"refresh_token": application.refresh_token} | changes

    def service_account(self):
        """The application, and the content of its key file."""
        application = self.register(None, key=rsa.generate_private_key(65537, 2048))
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        key = application.key.private_bytes(*pem).decode()
        return application, {"client_email": application.id, "private_key": key, "token_uri": f"{self.url}/token"}

    def _trade_assertion(self, form):
        signed = form["assertion"].rpartition(".")[0]
        header, claims, signature = (base64.urlsafe_b64decode(f"{part}==") for part in form["assertion"].split("."))
        application = self.applications[(claims := json.loads(claims))["iss"]]
        application.key.public_key().verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        assert form.keys() == {"grant_type", "assertion"} and json.loads(header)["alg"] == "RS256"
        assert (claims["aud"], claims["scope"]) == (f"{self.url}/token", "https://mail.google.com/")
        assert claims["iat"] <= time.time() < claims["exp"] <= claims["iat"] + 3600
        if claims["sub"].startswith("legal@"):
            return 400, {"error": "invalid_grant", "error_description": "No such user"}
        self.tokens[access := secrets.token_urlsafe(40)] = (claims["sub"], time.time() + application.life)
        application.issued.append(access)
        return 200, {"access_token": access, "token_type": "Bearer", "expires_in": application.life}

    def token(self, form):
        if form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer":
            return self._trade_assertion(form)
        application = self.applications[form["client_id"]]
        if application.is_down:
            return 503, {}
        for_graph = GRAPH in form.get("scope", "")
        if for_graph and ("outlook.office" in form["scope"] or not application.may_use_graph):
            return 400, {"error": "invalid_scope"}
        with self.lock:
            if form.get("client_secret") != application.secret or not _honours(application, form):
                application.refusals += 1
                return 400, {"error": "invalid_grant", "error_description": f"Bad: {form.get('refresh_token')}"}
            access = secrets.token_urlsafe(900)  # As long as Microsoft's, which do not fit on an AUTH line.
            (self.graph_tokens if for_graph else self.tokens)[access] = (
                application.login,
                time.time() + application.life,
            )
            application.issued.append(access)
            answer = {"access_token": access, "token_type": "Bearer", "expires_in": application.life}
            if form["grant_type"] != "client_credentials":
                answer["refresh_token"] = application.refresh_token = secrets.token_hex(16)
        if application.before_answer:
            application.before_answer()
        return 200, answer

    def introspect(self, form):
        login, ends = self.tokens.get(form.get("token"), (None, 0))
        return 200, {"active": True, "username": login} if time.time() < ends else {"active": False}


def _honours(application, form):
    if form["grant_type"] == "authorization_code":
        asked = application.codes.pop(form["code"])
        if GRAPH in asked.get("scope", "") and "scope" not in form:
            return False
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        return (asked["code_challenge"], asked["redirect_uri"]) == (challenge.decode(), form["redirect_uri"])
    return form["grant_type"] == "client_credentials" or form["refresh_token"] == application.refresh_token


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        asked, code = dict(parse_qsl(self.path.partition("?")[2])), secrets.token_hex(8)
        self.server.applications[asked["client_id"]].codes[code] = asked
        self.send_response(302)
        self.send_header("Location", f"{asked['redirect_uri']}/?{urlencode({'code': code, 'state': asked['state']})}")
        self.end_headers()

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if basic := self.headers.get("Authorization", "").removeprefix("Basic "):
            form["client_id"], _, form["client_secret"] = base64.b64decode(basic).decode().partition(":")
        status, answer = (self.server.token if self.path == "/token" else self.server.introspect)(form)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
