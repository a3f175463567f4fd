"""Postfix as the submission server. It takes its logins from the stack's Dovecot, and delivers only to loopback."""

import os

import pytest
from aiosmtpd.controller import Controller

from postroom.dev.ports import LOOPBACK, accepts
from postroom.dev.process import ProcessSpec, Supervisor
from tests.support.servers.debian import library_path, unpacked

OWNER = 8
"""Debian's user `mail`. Postfix wants one that is neither root nor `nobody`."""
QUEUES = ("active", "bounce", "corrupt", "defer", "deferred", "flush", "hold", "incoming", "private", "public", "trace")

DOVECOT_LOGINS = "service auth {{\n  unix_listener {socket} {{\n    mode = 0666\n  }}\n}}\n"
MAIN = """
compatibility_level = 3.6
daemon_directory = {root}/usr/lib/postfix/sbin
shlib_directory = {root}/usr/lib/postfix
meta_directory = {folder}
queue_directory = {folder}/queue
data_directory = {folder}/data
import_environment = MAIL_CONFIG LD_LIBRARY_PATH LANG=C
mail_owner = mail
setgid_group = daemon
maillog_file = /dev/stdout
myhostname = postfix.test
mydestination =
alias_maps =
mynetworks = {host}/32
inet_interfaces = {host}
inet_protocols = ipv4
smtp_dns_support_level = disabled
smtpd_peername_lookup = no
default_transport = smtp:[{host}]:{delivery}
transport_maps = regexp:{{ {{/^nobody@/ error:5.1.1 No such user}} }}
smtpd_reject_unlisted_recipient = no
smtpd_tls_chain_files = {certificate}
smtpd_tls_security_level = encrypt
smtpd_sasl_type = dovecot
smtpd_sasl_path = {logins}
smtpd_sender_login_maps = regexp:{{ {{/^(.+)$$/ $$1}} }}
smtpd_relay_restrictions = permit_mynetworks, reject
smtpd_error_sleep_time = 0
in_flow_delay = 0
login_rules = reject_sender_login_mismatch, permit_sasl_authenticated, reject
"""
MASTER = """
{host}:{submission} inet n - n - - smtpd -o smtpd_sasl_auth_enable=yes -o smtpd_sender_restrictions=$login_rules
{host}:{relay} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
tlsmgr unix - - n 1000? 1 tlsmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
smtp unix - - n - - smtp
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""


class Postfix:
    """Mail to `nobody@` bounces. Other mail goes to `homes[domain]`, or else to Dovecot. Use it in a `with`.

    `logins` is the socket that DOVECOT_LOGINS has opened. A login may send only from its own address.
    """

    def __init__(self, stack, logins):
        if os.geteuid() != 0:
            pytest.skip("Postfix starts only as root.")
        root, self._mail, self.homes = unpacked("postfix", ["postfix"]), stack.mail, {}
        ports = {name: stack.ports[f"postfix.{name}"] for name in ("submission", "relay", "delivery")}
        self.url = f"smtp://{stack.mail.host}:{ports['submission']}"
        self.relay_url = f"smtp://{stack.mail.host}:{ports['relay']}?auth=none"
        self._delivery = Controller(self, hostname=LOOPBACK, port=ports["delivery"], server_hostname="delivery.test")
        self._supervisor = Supervisor(stack.folder / "logs")
        (folder := self._supervisor.scratch_folder()).chmod(0o755)
        (folder / "queue/pid").mkdir(parents=True)
        for owned in (folder / "data", *(folder / "queue" / name for name in QUEUES)):
            owned.mkdir()
            os.chown(owned, OWNER, OWNER)
        names = {"root": root, "folder": folder, "host": LOOPBACK, "logins": logins, **ports}
        (folder / "main.cf").write_text(MAIN.format(certificate=stack.mail.certificate_file, **names))
        (folder / "master.cf").write_text(MASTER.format(**names))
        os.utime(folder / "main.cf", (0, 0))  # Postfix waits for a file that is newer than a second to settle.
        arguments = [root / "usr/lib/postfix/sbin/master", "-c", folder, "-s"]
        environment = {"LD_LIBRARY_PATH": library_path(root)}
        command = ProcessSpec(arguments, lambda: accepts(LOOPBACK, ports["relay"]), environment, folder)
        self._master = self._supervisor.add("postfix", command)

    def __enter__(self):
        self._delivery.start()
        self._master.start()
        return self

    def __exit__(self, *_):
        self._supervisor.close()
        self._delivery.stop()

    async def handle_DATA(self, _server, _session, mail):
        for address in mail.rcpt_tos:
            home = self.homes.get(address.rpartition("@")[2], self._mail)
            home.deliver(address, mail.original_content, sender=mail.mail_from.strip("<>"))
        return "250 Stored"
