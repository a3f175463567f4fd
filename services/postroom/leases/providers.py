"""The servers of common mail providers, by the domain of an address.

A password is sent only to a host that is named here or by whoever gives it: nothing is guessed, or looked up in DNS.
"""

from typing import NamedTuple


class Provider(NamedTuple):
    label: str
    email_url: str
    domains: str
    password: str | None
    """Which password it takes. None if it takes only OAuth2."""


_APP = "an app password, made in the account's security settings"
_ENABLED = "the account's password, once IMAP is switched on in its settings"

# fmt: off
PROVIDERS = {
    "gmail": Provider("Gmail", "imaps://imap.gmail.com smtp://smtp.gmail.com", "gmail.com googlemail.com",
        "an app password (https://myaccount.google.com/apppasswords), which needs 2-step verification"),
    "microsoft": Provider("Microsoft", "imaps://outlook.office365.com smtp://smtp.office365.com",
        "outlook.com hotmail.com live.com msn.com", None),
    "icloud": Provider("iCloud", "imaps://imap.mail.me.com smtp://smtp.mail.me.com", "icloud.com me.com mac.com", _APP),
    "yahoo": Provider("Yahoo", "imaps://imap.mail.yahoo.com smtps://smtp.mail.yahoo.com",
        "yahoo.com ymail.com", _APP),
    "aol": Provider("AOL", "imaps://imap.aol.com smtps://smtp.aol.com", "aol.com", _APP),
    "fastmail": Provider("Fastmail", "imaps://imap.fastmail.com smtps://smtp.fastmail.com",
        "fastmail.com fastmail.fm", _APP),
    "zoho": Provider("Zoho", "imaps://imap.zoho.com smtps://smtp.zoho.com",
        "zoho.com zohomail.com", _ENABLED),
    "gmx": Provider("GMX (.net, .de)", "imaps://imap.gmx.net smtp://mail.gmx.net",
        "gmx.net gmx.de gmx.at gmx.ch", _ENABLED),
    "gmx.com": Provider("GMX (.com)", "imaps://imap.gmx.com smtp://mail.gmx.com", "gmx.com", _ENABLED),
    "web.de": Provider("WEB.DE", "imaps://imap.web.de smtp://smtp.web.de", "web.de", _ENABLED),
    "mailbox.org": Provider("mailbox.org", "imaps://imap.mailbox.org smtps://smtp.mailbox.org",
        "mailbox.org", _APP),
    "posteo": Provider("Posteo", "imaps://posteo.de smtps://posteo.de", "posteo.de posteo.net", _APP),
}
# fmt: on


def provider_of(address: str) -> Provider | None:
    domain = address.rpartition("@")[2]
    return next((provider for provider in PROVIDERS.values() if domain in provider.domains.split()), None)
