"""A tenant's web service, on loopback."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

from tests.support.agents import parse
from tests.support.waiting import TIMEOUT, eventually


class Post(NamedTuple):
    headers: dict
    body: bytes
    path: str

    @property
    def event(self):
        return parse(self.body)

    def verify(self, secret):
        """By the library of the Standard Webhooks project."""
        return Webhook(secret).verify(self.body, self.headers)


class Receiver:
    """`answer` gets each Post, and gives a status, or a status and headers. None leaves it unanswered."""

    def __init__(self, certificate_file=None):
        self.answer = lambda post: 200
        self.posts, self.taken = [], []
        self._closing = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                post = Post(dict(self.headers), self.rfile.read(int(self.headers["content-length"])), self.path)
                answer = receiver.answer(post)
                receiver.posts.append(post)
                if answer is None:
                    receiver._closing.wait(2 * TIMEOUT)
                    return
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                if 200 <= status < 300:
                    receiver.taken.append(post)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Server(("127.0.0.1", 0), Handler)
        if certificate_file:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate_file)
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(certificate_file)}://127.0.0.1:{self._server.server_port}/mail?token=in-the-url"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    async def takes(self, count):
        """The first posts that it has answered with 2xx."""
        await eventually(lambda: len(self.taken) >= count)
        return self.taken[:count]
