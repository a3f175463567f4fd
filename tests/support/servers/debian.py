"""What the servers from Debian share: private packages, a scratch folder, and processes that end with the test run."""

import contextlib
import os
import shutil

import pytest

from postroom.dev import servers, sources
from postroom.dev.mail_server import ImapServer, as_mail_owner, mail_owner
from postroom.dev.process import ProcessSpec, Supervisor


def unpacked(name, packages, adjust=lambda root: None):
    """The folder that holds the packages. Nothing is installed: no script of theirs runs."""
    if not shutil.which("apt-get"):
        pytest.skip(f"{name} is taken from Debian's packages, and this machine has no apt.")

    def fetch(root):
        sources.from_apt(packages, root)
        adjust(root)

    return servers.unpack_once(name, fetch)


def library_path(root):
    folders = [root / "usr/lib", root / "usr/lib/postfix", *root.glob("usr/lib/*-linux-gnu*"), *root.glob("lib/*-gnu*")]
    return os.pathsep.join(map(str, folders))


def give_to_mail_owner(*paths):
    for path in paths:
        os.chown(path, *mail_owner())


class DebianImapServer(ImapServer):
    """It has the passwords and the certificate of the stack's own mail server. Use it in a `with`."""

    prefix = ""
    """What comes before the name of a folder such as Sent."""

    def __init__(self, stack, name, root):
        self.name, self.stack, self.root = name, stack, root
        super().__init__(stack.mail.host, stack.ports[f"{name}.imaps"], stack.mail.ca_file, stack.mail.passwords)
        self.smtp_port = stack.mail.ports.smtp
        self.supervisor = Supervisor(stack.folder / "logs")
        self.folder = self.supervisor.scratch_folder()
        self.password_store = None
        shutil.copy(stack.mail.certificate_file, self.folder / "server.pem")
        give_to_mail_owner(self.folder, self.folder / "server.pem")

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.password_store.start()
            for process in self.supervisor.processes.values():
                process.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.password_store.stop()
        self.supervisor.close()

    @property
    def url(self):
        return f"imaps://{self.host}:{self.imaps_port} smtp://{self.host}:{self.smtp_port}"

    @contextlib.contextmanager
    def password_store_down(self):
        self.password_store.stop()
        try:
            yield
        finally:
            self.password_store.start()

    def add_process(self, name, arguments, ready, **environment):
        environment["LD_LIBRARY_PATH"] = library_path(self.root)
        return self.supervisor.add(name, ProcessSpec(as_mail_owner(arguments), ready, environment, self.folder))
