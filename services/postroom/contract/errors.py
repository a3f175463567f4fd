"""Every refusal, as one exception class per error code.

A message says what was refused and what to do next. It never holds a secret, and never says whether something
outside the caller's grant exists.
"""

from enum import StrEnum
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from postroom.contract.outgoing import Outgoing


class ErrorCode(StrEnum):
    UNAUTHENTICATED = "unauthenticated"
    FORBIDDEN = "forbidden"
    INVALID = "invalid"
    NOT_FOUND = "not_found"
    STALE_UID = "stale_uid"
    TOO_LARGE = "too_large"
    RECIPIENT_NOT_ALLOWED = "recipient_not_allowed"
    OWN_ADDRESS = "own_address"
    MACHINE_MAIL = "machine_mail"
    ALREADY_REPLIED = "already_replied"
    SUPERSEDED = "superseded"
    TAKEN_OVER = "taken_over"
    CONFLICT = "conflict"
    RATE_LIMITED = "rate_limited"
    UNAVAILABLE = "unavailable"


class PostroomError(Exception):
    code: ClassVar[ErrorCode]
    retryable: bool = False
    """True only where a repeat of the same request is safe and may succeed."""

    def __init__(self, message: str, *, retryable: bool | None = None, outgoing: "Outgoing | None" = None) -> None:
        super().__init__(message)
        self.message = message
        self.outgoing = outgoing
        if retryable is not None:
            self.retryable = retryable


class Unauthenticated(PostroomError):
    """The API key is missing, wrong, expired or revoked."""

    code = ErrorCode.UNAUTHENTICATED


class Forbidden(PostroomError):
    """The mailbox is outside the agent's grant, or the grant lacks the scope."""

    code = ErrorCode.FORBIDDEN


class Invalid(PostroomError):
    """The request is malformed. The message names the field."""

    code = ErrorCode.INVALID


class NotFound(PostroomError):
    """No such mail, folder, attachment, upload or Outgoing is visible to the caller."""

    code = ErrorCode.NOT_FOUND


class StaleUid(PostroomError):
    """The folder's UIDVALIDITY has changed, so the UID may now mean another mail."""

    code = ErrorCode.STALE_UID


class TooLarge(PostroomError):
    """The request, mail or attachment is past a size limit."""

    code = ErrorCode.TOO_LARGE


class RecipientNotAllowed(PostroomError):
    """A recipient is outside the mailbox's `send_to`."""

    code = ErrorCode.RECIPIENT_NOT_ALLOWED


class OwnAddress(PostroomError):
    """The Self lock: a recipient is one of the mailbox's own addresses."""

    code = ErrorCode.OWN_ADDRESS


class MachineMail(PostroomError):
    """The Machine lock: the mail being answered was sent by a program."""

    code = ErrorCode.MACHINE_MAIL


class AlreadyReplied(PostroomError):
    """The Once lock: the mail has been answered. `outgoing` is the first reply."""

    code = ErrorCode.ALREADY_REPLIED


class Superseded(PostroomError):
    """A person has written in the thread since the mail that `if_latest` names. Nothing was sent."""

    code = ErrorCode.SUPERSEDED


class TakenOver(PostroomError):
    """A person has the thread. Nothing was sent."""

    code = ErrorCode.TAKEN_OVER


class Conflict(PostroomError):
    """The idempotency key was used for another request, or the Outgoing's state does not allow this step."""

    code = ErrorCode.CONFLICT


class RateLimited(PostroomError):
    """The agent is past its request rate or a quota."""

    code = ErrorCode.RATE_LIMITED
    retryable = True


class Unavailable(PostroomError):
    """Postroom or the mail server could not do the work, or could not check that it is allowed."""

    code = ErrorCode.UNAVAILABLE
    retryable = True


ERRORS: dict[ErrorCode, type[PostroomError]] = {kind.code: kind for kind in PostroomError.__subclasses__()}
