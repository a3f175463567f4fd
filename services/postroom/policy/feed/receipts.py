"""A receipt names a claim, and is signed for one agent, so that any replica can honour it."""

import hmac
from typing import NamedTuple

from postroom.contract.errors import Invalid
from postroom.contract.ids import Caller
from postroom.contract.turns import TurnRef

_ACK = "$JS.ACK."
_TURN = "turn:"


class EventReceipt(NamedTuple):
    subject: str
    """JetStream's acknowledgement subject."""
    seq: int
    attempt: int


class TurnReceipt(NamedTuple):
    ref: TurnRef
    claim_id: str


class ReceiptSigner:
    def __init__(self, secret: str) -> None:
        self._key = hmac.digest(secret.encode(), b"receipts", "sha256")

    def write(self, caller: Caller, receipt: EventReceipt | TurnReceipt) -> str:
        if isinstance(receipt, TurnReceipt):
            text = f"{_TURN}{receipt.ref.mailbox}:{receipt.ref.thread_id}:{receipt.claim_id}"
        else:
            text = f"{receipt.seq}:{receipt.attempt}:{receipt.subject.removeprefix(_ACK)}"
        return f"{self._signature(caller, text)}:{text}"

    def read(self, caller: Caller, written: str) -> EventReceipt | TurnReceipt:
        signature, _, text = written.partition(":")
        if not (written.isascii() and hmac.compare_digest(signature, self._signature(caller, text))):
            raise Invalid("receipts: one of them is not a receipt that `next` gave to this agent.")
        if text.startswith(_TURN):
            _, mailbox, thread_id, claim_id = text.split(":")
            return TurnReceipt(TurnRef(caller.tenant, mailbox, thread_id, caller.agent), claim_id)
        seq, attempt, subject = text.split(":")
        return EventReceipt(_ACK + subject, int(seq), int(attempt))

    def _signature(self, caller: Caller, text: str) -> str:
        return hmac.digest(self._key, f"{caller} {text}".encode(), "sha256")[:16].hex()
