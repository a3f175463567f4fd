"""Answer a mail server's questions about logins, so that on it too any address has a mailbox."""

import socketserver
import struct
import threading


class PasswordStore:
    """Listens on a Unix socket. `answer` reads one question from a file, and returns the bytes to send back."""

    def __init__(self, path, answer):
        self._path, self._answer, self._server = path, answer, None

    def start(self):
        answer = self._answer

        class Question(socketserver.StreamRequestHandler):
            def handle(self):
                self.wfile.write(answer(self.rfile))

        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._server = socketserver.ThreadingUnixStreamServer(str(self._path), Question)
        self._server.daemon_threads = True
        self._path.chmod(0o777)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        if server := self._server:
            self._server = None
            self._path.unlink()
            server.shutdown()
            server.server_close()


def saslauthd(passwords):
    """The protocol of Cyrus SASL's password daemon: four counted strings in, and one out."""

    def answer(question):
        user, password, _service, realm = (
            question.read(struct.unpack("!H", question.read(2))[0]).decode(errors="replace") for _ in range(4)
        )
        login = user if "@" in user or not realm else f"{user}@{realm}"
        return b"\0\2OK" if passwords.accepts(login, password) else b"\0\2NO"

    return answer
