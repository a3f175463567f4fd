"""Exit codes. No error uses 2, because a handler script ends with 2 to say that it skipped its mail on purpose."""

from postroom.contract.errors import ErrorCode

NO = 1
"""The answer to a question is no: there is no mail, or a check did not pass."""
BY_ERROR = {
    ErrorCode.UNAUTHENTICATED: 3,
    ErrorCode.FORBIDDEN: 4,
    ErrorCode.INVALID: 5,
    ErrorCode.NOT_FOUND: 6,
    ErrorCode.STALE_UID: 7,
    ErrorCode.TOO_LARGE: 8,
    ErrorCode.RECIPIENT_NOT_ALLOWED: 9,
    ErrorCode.OWN_ADDRESS: 10,
    ErrorCode.MACHINE_MAIL: 11,
    ErrorCode.ALREADY_REPLIED: 12,
    ErrorCode.CONFLICT: 13,
    ErrorCode.RATE_LIMITED: 14,
    ErrorCode.UNAVAILABLE: 15,
    ErrorCode.SUPERSEDED: 17,
    ErrorCode.TAKEN_OVER: 18,
}
UNDELIVERED = 16
"""Policy accepted the mail, but it has failed, or nobody knows whether it went out."""
INTERRUPTED = 130
