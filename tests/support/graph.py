"""As much of Microsoft Graph's mail as the sender uses, on loopback. What it sends goes to the stack's mail server.

Paths, options and JSON are checked against Microsoft's description. The rest follows its pages on MIME drafts,
immutable ids and large attachments.
"""

import base64
import json
import re
import secrets
import ssl
import threading
import traceback
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.graph_description import description

MIB = 2**20
LISTS = {"toRecipients": "To", "ccRecipients": "Cc", "bccRecipients": "Bcc"}


def error(status, code, **headers):
    return status, {"error": {"code": code, "message": "As the test asked."}}, headers


@dataclass
class Item:
    mime: bytes
    fields: dict
    attachments: list = field(default_factory=list)

    def addresses(self, name):
        return [each["emailAddress"]["address"] for each in self.fields[name]]


class Graph(ThreadingHTTPServer):
    """`script[step]` lists what the next requests of a step get: an `error`, or a function of the usual answer's maker.

    The steps are open, create, update, attach, session, upload, send, get and delete. An answer of None hangs up.
    """

    daemon_threads = True

    def __init__(self, mail, accepts=lambda token, user: token == "graph-token"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.mail, self.accepts, self.description = mail, accepts, description()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(mail.certificate_file)
        self.items, self.sent, self.steps, self.script, self.faults, self._uploads = {}, [], [], {}, [], {}
        self.email_url = f"{mail.url.split()[0]} graph://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        assert not self.faults, "\n".join(self.faults)

    @property
    def drafts(self):
        return [item for item in self.items.values() if item.fields["isDraft"]]

    def finish_request(self, request, address):
        with self.tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, address)

    def handle_error(self, *_):
        if "AssertionError" in (trace := traceback.format_exc()) or "KeyError" in trace:
            self.faults.append(trace)

    def answer(self, method, url, headers, data):
        path, options = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        if len(data) > 4 * MIB:
            return error(413, "RequestEntityTooLarge")
        if method == "PUT":
            return self._step("upload", lambda: self._upload(options["authtoken"], headers, data))
        user, rest = re.fullmatch(r"/v1\.0/users/([^/]+)/(.*)", path).groups()
        body = json.loads(data) if headers["Content-Type"] == "application/json" else None
        step, usual = self._route(method, rest, headers, body or data)
        if self.accepts(headers["Authorization"].removeprefix("Bearer "), unquote(user)):
            answer = self._step(step, usual)
        else:
            answer = error(401, "InvalidAuthenticationToken")
        if self.description:
            self.description.check(method, path, options, body, answer and answer[1])
        return answer

    def _step(self, step, usual):
        self.steps.append(step)
        scripted = self.script[step].pop(0) if self.script.get(step) else lambda usual: usual()
        return scripted(usual) if callable(scripted) else scripted

    def _route(self, method, rest, headers, body):
        assert headers["Prefer"] == 'IdType="ImmutableId"'
        if rest == "mailFolders/drafts":
            return "open", lambda: (200, {"id": "drafts"}, {})
        if rest == "messages":
            assert (method, headers["Content-Type"]) == ("POST", "text/plain")
            return "create", lambda: self._create(base64.b64decode(body, validate=True))
        _, name, *below = rest.split("/", 2)
        step, handle = {
            ("GET",): ("get", lambda item, _: (200, {"id": item.fields["id"], "isDraft": item.fields["isDraft"]}, {})),
            ("PATCH",): ("update", lambda item, body: item.fields.update(body) or (200, item.fields, {})),
            ("DELETE",): ("delete", lambda item, _: self.items.pop(item.fields["id"]) and (204, None, {})),
            ("POST", "send"): ("send", self._send),
            ("POST", "attachments"): ("attach", self._attach),
            ("POST", "attachments/createUploadSession"): ("session", self._open_upload),
        }[method, *below]
        item = self.items.get(unquote(name))
        return step, lambda: handle(item, body) if item else error(404, "ErrorItemNotFound")

    def _create(self, mime):
        mail = message_from_bytes(mime, policy=policy.default)
        fields = {"id": f"AAk/{secrets.token_urlsafe(30)}=", "isDraft": True}
        fields["internetMessageId"] = str(mail["Message-ID"])
        for name, header in LISTS.items():
            named = mail[header].addresses if mail[header] else ()
            fields[name] = [{"emailAddress": {"name": each.display_name, "address": each.addr_spec}} for each in named]
        self.items[fields["id"]] = Item(mime, fields)
        return 201, fields, {}

    def _send(self, item, _):
        assert item.fields["isDraft"], "A mail was sent twice."
        item.fields["isDraft"] = False
        self.sent.append(item)
        for address in (address for name in LISTS for address in item.addresses(name)):
            self.mail.deliver(address, item.mime)
        return 202, None, {}

    def _attach(self, item, body):
        item.attachments.append((body, base64.b64decode(body["contentBytes"])))
        return 201, {"@odata.type": "#microsoft.graph.fileAttachment", "id": secrets.token_hex(8)}, {}

    def _open_upload(self, item, body):
        if body["AttachmentItem"]["size"] < 3 * MIB:
            return error(400, "ErrorAttachmentSizeShouldNotBeLessThanMinimumSize")
        self._uploads[token := secrets.token_hex(8)] = (item, body["AttachmentItem"], bytearray())
        url = f"https://127.0.0.1:{self.server_port}/AttachmentSessions('1')?authtoken={token}"
        return 201, {"uploadUrl": url, "expirationDateTime": "2100-01-01T00:00:00Z", "nextExpectedRanges": ["0-"]}, {}

    def _upload(self, token, headers, data):
        item, described, content = self._uploads[token]
        assert headers["Authorization"] is None and headers["Content-Type"] == "application/octet-stream"
        assert headers["Content-Range"] == f"bytes {len(content)}-{len(content) + len(data) - 1}/{described['size']}"
        content += data
        if len(content) < described["size"]:
            return 200, {"nextExpectedRanges": [str(len(content))]}, {}
        item.attachments.append((described, bytes(content)))
        return 201, None, {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if (answer := self.server.answer(self.command, self.path, self.headers, data)) is None:
            self.close_connection = True
            return
        status, body, headers = answer
        content = json.dumps(body).encode() if body else b""
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass
