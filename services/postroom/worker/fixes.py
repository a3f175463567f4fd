"""What an operator can do about a mailbox's fault. `doctor` and `health` give the same advice."""

from postroom.contract.errors import NotFound, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.runtime.secret import NoSecret
from postroom.worker.imap.faults import LoginRefused, Throttled

_FIXES: dict[type[Exception], str] = {
    NoSecret: "Store a working secret with `postroom secret set {mailbox}`.",
    Unavailable: "Check that Vault is unsealed and that the leases service runs.",
    LoginRefused: "Store the right login with `postroom secret set {mailbox}`. "
    "Gmail and iCloud need an app password, and Microsoft 365 needs `postroom secret oauth`.",
    Throttled: "Wait, and connect fewer programs to this mailbox.",
    NotFound: "Create the folder, or take it out of `watch` in the fleet file.",
}
_CANNOT_CONNECT = (
    "Check the host and port in email_url, and that workers may reach them. For a private CA, set POSTROOM_CA_FILE."
)
_CANNOT_SELECT = "Check that IMAP is turned on for this mailbox at its provider, and that it has the watched folders."


def fix_for(fault: Exception, mailbox: MailboxRef, *, is_logged_in: bool) -> str:
    otherwise = _CANNOT_SELECT if is_logged_in else _CANNOT_CONNECT
    return next((text for kind, text in _FIXES.items() if isinstance(fault, kind)), otherwise).format(mailbox=mailbox)
