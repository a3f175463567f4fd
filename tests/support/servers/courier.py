"""Courier IMAP, with Debian's settings but for a quicker look at the Maildir during IDLE."""

import secrets
import threading
import time

from postroom.dev.accounts import login_name
from postroom.dev.dovecot_config import SPECIAL_FOLDERS
from postroom.dev.mail_server import mail_owner
from postroom.dev.ports import LOOPBACK, accepts
from tests.support.servers.debian import DebianImapServer, give_to_mail_owner, unpacked
from tests.support.servers.password_store import PasswordStore

# Postfix is named so that apt does not choose another MTA for Courier to depend on. Neither is run here.
PACKAGES = ["courier-imap", "courier-base", "courier-authlib", "postfix"]
CAPABILITY = "IMAP4rev1 UIDPLUS CHILDREN NAMESPACE THREAD=ORDEREDSUBJECT THREAD=REFERENCES SORT QUOTA IDLE"


def _make_socket_path_relative(root):
    """The path of the password daemon's socket is compiled in. The stand-in has the same length."""
    [library] = (path for path in root.rglob("libcourierauth.so.*") if not path.is_symlink())
    content = library.read_bytes()
    assert b"/run/courier/" in content
    library.write_bytes(content.replace(b"/run/courier/", b"run//courier/"))


class Courier(DebianImapServer):
    prefix = "INBOX."

    def __init__(self, stack):
        root = unpacked("courier", PACKAGES, _make_socket_path_relative)
        super().__init__(stack, "courier", root)
        self._making = threading.Lock()
        self.password_store = PasswordStore(self.folder / "run/courier/authdaemon/socket", self._answer_login)
        watcher = {"GAM_CLIENT_ID": self.folder.name}
        if (gamin := root / "usr/libexec/gam_server").exists():  # Up to Debian 12, Courier watches files through it.
            self.add_process("gamin", [gamin, "--notimeout", self.folder.name], lambda: True, **watcher)
        listener = [root / "usr/sbin/couriertcpd", f"-address={LOOPBACK}", "-nodnslookup", "-noidentlookup"]
        listener += ["-maxprocs=200", "-maxperip=200", str(self.imaps_port)]
        tls = [root / "usr/bin/couriertls", "-server", "-tcpd"]
        imap = [root / "usr/lib/courier/courier/imaplogin", root / "usr/bin/imapd", "Maildir"]
        self.process = self.add_process(
            "courier",
            [*listener, *tls, *imap],
            lambda: accepts(LOOPBACK, self.imaps_port),
            TLS_CERTFILE=str(self.folder / "server.pem"),
            TLS_VERIFYPEER="NONE",
            IMAP_TLS="1",
            IMAP_CAPABILITY=CAPABILITY,
            IMAP_CAPABILITY_TLS=f"{CAPABILITY} AUTH=PLAIN",
            IMAP_KEYWORDS="1",
            IMAP_ACL="1",
            IMAP_USELOCKS="1",
            IMAP_IDLE_TIMEOUT="1",
            IMAP_TRASHFOLDERNAME="Trash",
            **watcher,
        )

    def maildir(self, address):
        """The INBOX on disk, made at the first call. Files in `new` and `cur` are mail."""
        maildir = self.folder / "mail" / login_name(address) / "Maildir"
        with self._making:
            if not maildir.exists():
                for folder in (maildir, *(maildir / f".{name}" for name in SPECIAL_FOLDERS)):
                    for part in ("cur", "new", "tmp"):
                        (folder / part).mkdir(parents=True)
                    if folder != maildir:
                        (folder / "maildirfolder").touch()
                give_to_mail_owner(maildir.parent, *maildir.parent.rglob("*"))
        return maildir

    def set_quota(self, address, kilobytes):
        used = sum(path.stat().st_size for path in self.maildir(address).rglob("*,S=*"))
        (file := self.maildir(address) / "maildirsize").write_text(f"{kilobytes * 1024}S\n{used} 1\n")
        give_to_mail_owner(file)

    def _store(self, sender, to, raw):
        content = f"Return-Path: <{sender}>\n".encode() + raw.replace(b"\r\n", b"\n")
        seconds, micro = divmod(time.time_ns() // 1000, 10**6)
        name = f"{seconds}.M{micro:06}R{secrets.token_hex(4)}.localhost,S={len(content)}"
        (draft := self.maildir(to) / "tmp" / name).write_bytes(content)
        give_to_mail_owner(draft)
        draft.rename(self.maildir(to) / "new" / name)

    def _answer_login(self, question):
        """The protocol of Courier's authdaemond."""
        size = next(int(line.split()[1]) for line in question if line.startswith(b"AUTH "))  # Variables come first.
        _service, _kind, login, password = question.read(size).decode(errors="replace").split("\n")[:4]
        if "/" in login or not self.passwords.accepts(login, password):
            return b"FAIL\n"
        uid, gid = mail_owner()
        return f"UID={uid}\nGID={gid}\nHOME={self.maildir(login).parent}\nADDRESS={login}\n.\n".encode()
