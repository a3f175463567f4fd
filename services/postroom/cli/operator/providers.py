"""The servers of common mail providers, by the domain of an address.

A password is sent only to a host that is named here or by the operator: nothing is guessed, or looked up in DNS.
"""

from typing import NamedTuple


class Provider(NamedTuple):
    email_url: str
    domains: str
    password: str | None
    """Which password it takes. None if it takes only OAuth2."""


_APP = "an app password, made in the account's security settings"
_ENABLED = "the account's password, once IMAP is switched on in its settings"

# fmt: off
PROVIDERS = {
    "gmail": Provider("imaps://imap.gmail.com smtp://smtp.gmail.com", "gmail.com googlemail.com",
        "an app password (https://myaccount.google.com/apppasswords), which needs 2-step verification"),
    "microsoft": Provider("imaps://outlook.office365.com smtp://smtp.office365.com",
        "outlook.com hotmail.com live.com msn.com", None),
    "icloud": Provider("imaps://imap.mail.me.com smtp://smtp.mail.me.com", "icloud.com me.com mac.com", _APP),
    "yahoo": Provider("imaps://imap.mail.yahoo.com smtps://smtp.mail.yahoo.com", "yahoo.com ymail.com", _APP),
    "aol": Provider("imaps://imap.aol.com smtps://smtp.aol.com", "aol.com", _APP),
    "fastmail": Provider("imaps://imap.fastmail.com smtps://smtp.fastmail.com", "fastmail.com fastmail.fm", _APP),
    "zoho": Provider("imaps://imap.zoho.com smtps://smtp.zoho.com", "zoho.com zohomail.com", _ENABLED),
    "gmx": Provider("imaps://imap.gmx.net smtp://mail.gmx.net", "gmx.net gmx.de gmx.at gmx.ch", _ENABLED),
    "gmx.com": Provider("imaps://imap.gmx.com smtp://mail.gmx.com", "gmx.com", _ENABLED),
    "web.de": Provider("imaps://imap.web.de smtp://smtp.web.de", "web.de", _ENABLED),
    "mailbox.org": Provider("imaps://imap.mailbox.org smtps://smtp.mailbox.org", "mailbox.org", _APP),
    "posteo": Provider("imaps://posteo.de smtps://posteo.de", "posteo.de posteo.net", _APP),
}
# fmt: on


def provider_of(address: str) -> Provider | None:
    domain = address.rpartition("@")[2]
    return next((provider for provider in PROVIDERS.values() if domain in provider.domains.split()), None)
