"""What is known of a provider from the server that it sends through."""

import re
from typing import NamedTuple

from postroom.runtime.secret import Login


class ProviderHabits(NamedTuple):
    files_sent: bool = False
    """Whether it puts its own copy of submitted mail in Sent."""
    sends_per_minute: int | None = None


_MICROSOFT = ProviderHabits(files_sent=True, sends_per_minute=30)
_KNOWN = {
    r"smtp\.(gmail|googlemail)\.com": ProviderHabits(files_sent=True),
    r"(smtp|smtp-legacy|outlook)\.office365\.(com|us)|smtp-mail\.outlook\.com": _MICROSOFT,
    r"smtp(pro)?\.zoho(cloud)?\.(com|eu|in|jp|ca|sa|com\.au|com\.cn)": ProviderHabits(files_sent=True),
}


def provider_for(login: Login) -> ProviderHabits:
    return _MICROSOFT if login.auth == "graph" else provider_of(login.server.host)


def provider_of(host: str) -> ProviderHabits:
    return next((provider for hosts, provider in _KNOWN.items() if re.fullmatch(hosts, host)), ProviderHabits())
