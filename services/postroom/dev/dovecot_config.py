"""Write Dovecot's configuration, in the syntax of 2.3 or of 2.4.

It names only paths inside Dovecot's run folder, which is short and holds no character that needs quoting.
"""

import base64
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class MailOptions:
    listen: str = "127.0.0.1"
    host: str = "localhost"
    """The name that clients connect to, and that the certificate is for."""
    capability: str | None = None
    """Replaces what IMAP advertises after login. Dovecot still obeys the commands that it hides."""
    quota: str = "10G"
    hibernate: bool = False
    """Takes Dovecot's 500 ms delay out of IDLE notices, for up to about 1,000 sessions. Only for benchmarks: Dovecot
    then gives no notice of a change made between 0.5 and 1 s after IDLE began."""
    introspection_url: str | None = None
    """Turns on XOAUTH2 and OAUTHBEARER. It gets `token` by POST, and answers `{active, username}` (RFC 7662)."""
    max_size: int = 50 * 1024 * 1024
    smtputf8: bool = True
    extra_config: str = ""

    @property
    def reachable_at(self) -> str:
        """The address to connect to from this machine."""
        return "127.0.0.1" if self.listen == "0.0.0.0" else self.listen


@dataclass(frozen=True)
class MailPorts:
    imaps: int
    imap: int
    smtp: int
    smtps: int
    lmtp: int


@dataclass(frozen=True)
class Installation:
    """Where and as whom Dovecot runs."""

    folder: Path
    user: str
    group: str
    unpacked: bool


SPECIAL_FOLDERS = ("Archive", "Drafts", "Junk", "Sent", "Trash")

SHARED = """
base_dir = {folder}
state_dir = {folder}/state
log_path = /dev/stderr
listen = {options.listen}
hostname = {options.host}
protocols = imap lmtp
default_internal_user = {installation.user}
default_internal_group = {installation.group}
default_login_user = {installation.user}
default_vsz_limit = 16G
default_client_limit = 4000
default_process_limit = 200
first_valid_uid = 1
mail_uid = {installation.user}
mail_gid = {installation.group}
mail_fsync = never
mail_max_userip_connections = 0
postmaster_address = postmaster@{options.host}
imap_hibernate_timeout = {hibernate}
auth_mechanisms = plain login {oauth_mechanisms}
auth_username_chars =
auth_failure_delay = 0
ssl = yes
# Dovecot 2.3 would insist on P-384, which takes a second round trip and twice the CPU.
ssl_curve_list = X25519:P-256

namespace inbox {{
  inbox = yes
  separator = /
{special_folders}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  {reuse}
  client_limit = 1000
  process_limit = 30
  process_min_avail = 1
  inet_listener imap {{
    port = {ports.imap}
  }}
  inet_listener imaps {{
    port = {ports.imaps}
    ssl = yes
  }}
}}
service imap {{
  {reuse}
  client_limit = 200
  process_min_avail = 2
}}
service lmtp {{
  process_limit = 20
  inet_listener lmtp {{
    port = {ports.lmtp}
  }}
}}
"""

# A mailbox's folder is named by a hash, so that no address can name a path. The first passdb only looks up
# whether the mailbox has a password of its own, and the second checks that one, or else the common one.
SYNTAX_2_3 = """
import_environment = $import_environment LD_LIBRARY_PATH
ssl_cert = <{folder}/server.pem
ssl_key = <{folder}/server.pem
mail_location = maildir:~/Maildir
mail_plugins = quota
protocol imap {{
  mail_plugins = quota imap_quota
}}
plugin {{
  quota = count:User quota
  quota_vsizes = yes
  quota_rule = *:storage={options.quota}
}}
userdb {{
  driver = static
  args = home={folder}/mail/%Mu allow_all_users=yes
}}
passdb {{
  driver = passwd-file
  mechanisms = plain login
  args = {folder}/passwords
}}
passdb {{
  driver = static
  mechanisms = plain login
  args = nodelay=yes password={{PLAIN.b64}}%{{passdb:own:{password}}}
}}
"""
OAUTH_2_3 = """
passdb {{
  driver = oauth2
  mechanisms = xoauth2 oauthbearer
  args = {folder}/oauth2.conf
}}
"""
OAUTH_SETTINGS = """
introspection_mode = post
introspection_url = {options.introspection_url}
force_introspection = yes
username_attribute = username
active_attribute = active
active_value = true
"""

HEADER_2_4 = """
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
"""
SYNTAX_2_4 = """
import_environment {{
  LD_LIBRARY_PATH = %{{env:LD_LIBRARY_PATH}}
}}
ssl_server_cert_file = {folder}/server.pem
ssl_server_key_file = {folder}/server.pem
mail_driver = maildir
mail_home = {folder}/mail/%{{user | md5}}
mail_path = ~/Maildir
mail_plugins {{
  quota = yes
}}
protocol imap {{
  mail_plugins {{
    imap_quota = yes
  }}
}}
quota "User quota" {{
  storage_size = {options.quota}
}}
userdb static {{
  allow_all_users = yes
}}
passdb passwd-file {{
  passwd_file_path = {folder}/passwords
}}
passdb static {{
  password = {{PLAIN.b64}}%{{passdb:own | default('{password}')}}
  fields {{
    nodelay = yes
  }}
}}
"""
OAUTH_2_4 = "oauth2 {{" + OAUTH_SETTINGS + "}}\n"

UNPACKED = """
libexec_dir = {folder}/usr/lib/dovecot
mail_plugin_dir = {folder}/usr/lib/dovecot/modules
"""


def encode_password(password: str) -> str:
    return base64.b64encode(password.encode()).decode()


def render_files(
    version: tuple[int, ...], installation: Installation, options: MailOptions, ports: MailPorts, password: str
) -> dict[str, str]:
    """The files to put in the run folder, by name."""
    modern = version >= (2, 4)
    oauth = options.introspection_url is not None
    parts = [HEADER_2_4, SHARED, SYNTAX_2_4] if modern else [SHARED, SYNTAX_2_3]
    if oauth:
        parts.append(OAUTH_2_4 if modern else OAUTH_2_3)
    if installation.unpacked:
        parts.append(UNPACKED)
    if options.capability is not None:
        parts.append("imap_capability = {options.capability}\n")
    values = {
        "folder": installation.folder,
        "installation": installation,
        "options": options,
        "ports": ports,
        "password": encode_password(password),
        "hibernate": "1s" if options.hibernate else "0",
        "oauth_mechanisms": "xoauth2 oauthbearer" if oauth else "",
        "reuse": "restart_request_count = unlimited" if modern else "service_count = 0",
        "special_folders": "\n".join(
            f"  mailbox {name} {{\n    auto = subscribe\n    special_use = \\{name}\n  }}" for name in SPECIAL_FOLDERS
        ),
    }
    return {
        "postroom.conf": "".join(parts).format(**values) + options.extra_config + "\n",
        "oauth2.conf": OAUTH_SETTINGS.format(**values),
    }
