"""Cyrus IMAP, in either of its layouts of folders."""

import pwd

from postroom.dev import lmtp
from postroom.dev.accounts import login_name
from postroom.dev.dovecot_config import SPECIAL_FOLDERS
from postroom.dev.mail_server import mail_owner
from postroom.dev.ports import LOOPBACK, accepts
from tests.support.servers.debian import DebianImapServer, give_to_mail_owner, unpacked
from tests.support.servers.password_store import PasswordStore, saslauthd

# Postfix is named so that apt does not choose another MTA for Cyrus to depend on. Neither is run here.
PACKAGES = ["cyrus-imapd", "cyrus-common", "libsasl2-modules", "postfix"]
ADMIN = "cyrus@admin.test"
FOLDERS = ("config", "config/db", "config/socket", "config/proc", "config/lock", "spool", "sieve")

SETTINGS = """
configdirectory: {folder}/config
defaultpartition: default
partition-default: {folder}/spool
sievedir: {folder}/sieve
cyrus_user: {user}
servername: localhost
admins: cyrus
defaultdomain: admin.test
virtdomains: userid
altnamespace: {modern}
unixhierarchysep: {modern}
sasl_pwcheck_method: saslauthd
sasl_saslauthd_path: {folder}/saslauthd
sasl_mech_list: PLAIN LOGIN
failedloginpause: 0
tls_server_cert: {folder}/server.pem
tls_server_key: {folder}/server.pem
tls_session_timeout: 0
autocreate_quota: 0
autocreate_post: yes
autocreate_inbox_folders: {special}
autocreate_subscribe_folders: {special}
duplicatesuppression: no
sendmail: /bin/false
"""
SERVICES = """
START {{
  recover cmd="{programs}/ctl_cyrusdb -C {folder}/imapd.conf -r"
}}
SERVICES {{
  imaps cmd="{programs}/imapd -C {folder}/imapd.conf -s" listen="{host}:{imaps}" proto="tcp4" prefork=1
  lmtp cmd="{programs}/lmtpd -C {folder}/imapd.conf -a" listen="{host}:{lmtp}" proto="tcp4" prefork=1
}}
DAEMON {{
  idled cmd="{programs}/idled -C {folder}/imapd.conf"
}}
"""


class Cyrus(DebianImapServer):
    """The classic layout has `INBOX.Sent` and no special-use marks. The other has `Sent`, marked, and `/`."""

    def __init__(self, stack, *, classic=False):
        root = unpacked("cyrus", PACKAGES)
        super().__init__(stack, "cyrus_classic" if classic else "cyrus", root)
        self.classic, self.prefix = classic, "INBOX." if classic else ""
        self.lmtp_port = stack.ports[f"{self.name}.lmtp"]
        folder, programs = self.folder, root / "usr/lib/cyrus/bin"
        self.password_store = PasswordStore(folder / "saslauthd", saslauthd(self.passwords))
        for name in FOLDERS:
            (folder / name).mkdir()
            give_to_mail_owner(folder / name)
        user, modern = pwd.getpwuid(mail_owner()[0]).pw_name, "no" if classic else "yes"
        settings = SETTINGS.format(folder=folder, user=user, modern=modern, special=" | ".join(SPECIAL_FOLDERS))
        if not classic:
            settings += "".join(f"xlist-{name.lower()}: {name}\n" for name in SPECIAL_FOLDERS)
        (folder / "imapd.conf").write_text(settings)
        (folder / "cyrus.conf").write_text(
            SERVICES.format(folder=folder, programs=programs, host=LOOPBACK, imaps=self.imaps_port, lmtp=self.lmtp_port)
        )
        files = ["-C", folder / "imapd.conf", "-M", folder / "cyrus.conf", "-p", folder / "master.pid"]
        self.process = self.add_process(
            self.name,
            [programs / "master", "-D", *files],
            lambda: accepts(LOOPBACK, self.lmtp_port),
            SASL_PATH=str(next(root.glob("usr/lib/*/sasl2"))),
            CYRUS_VERBOSE="1",
        )

    def admin(self):
        """An IMAPClient that may make shared folders, and set rights and quotas. Use it in a `with`."""
        return self.imap(ADMIN, None)

    def admin_name(self, address, *folder):
        """What the administrator calls a mailbox's INBOX, or a folder below it."""
        local, _, domain = login_name(address).partition("@")
        return ("." if self.classic else "/").join(["user", local, *folder]) + f"@{domain}"

    def set_quota(self, address, kilobytes):
        self.imap(address).logout()  # The first login makes the mailbox.
        with self.admin() as admin:
            status, said = admin._imap.setquota(f'"{self.admin_name(address)}"', f"(STORAGE {kilobytes})")
            assert status == "OK", said

    def _store(self, sender, to, raw):
        lmtp.deliver(LOOPBACK, self.lmtp_port, sender, [to], raw)
