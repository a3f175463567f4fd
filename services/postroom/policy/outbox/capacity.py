"""Whether the outbox has room for one more mail, so that no mailbox takes all of its tenant's share. No I/O."""

from postroom.contract.errors import RateLimited, TooLarge
from postroom.contract.fleet import Mailbox
from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import State
from postroom.policy.settings import MIB


def check_room(
    mail: OutboxRecord, others: list[OutboxRecord], mailbox: Mailbox, *, held: bool, bucket: int, scheduled: int = 0
) -> None:
    """`others` are the mailbox's unfinished records, and `scheduled` the bytes of its scheduled mail."""
    if mail.body and mail.body.size > bucket // 8:  # No wait would help.
        raise TooLarge(
            f"Encoded, this mail is larger than the {bucket // 8 // MIB} MB that a mailbox has for unsent mail. "
            "Send less, or ask an operator to raise POSTROOM_STORAGE_MB."
        )
    if held and not mailbox.limits.held:
        raise RateLimited(
            "This mail needs a person's approval, and this mailbox lets no mail wait for one. Nothing was stored.",
            retryable=False,
        )
    waiting = sum(record.phase != "abandoned" and record.outgoing.state is State.HELD for record in others)
    if held and waiting >= mailbox.limits.held:
        raise RateLimited(
            f"This mail needs a person's approval, and {waiting} mails of this mailbox already wait for one. "
            "Nothing was stored. Try again when they have been decided."
        )
    unsent = scheduled + sum(record.body.size for record in [mail, *others] if record.body)
    if mail.is_confined and mail.outgoing.send_at and unsent > bucket // 16:  # It could keep the room for a year.
        raise RateLimited(
            f"A turn key may schedule mail only within half of this mailbox's {bucket // 8 // MIB} MB for unsent mail. "
            "Nothing was stored. Send it now, or send less."
        )
    if unsent > bucket // 8:
        raise RateLimited(
            f"The unsent mail of this mailbox would take more than its {bucket // 8 // MIB} MB. "
            "Nothing was stored. Try again when some has gone out. Failed mail counts for a week."
        )
