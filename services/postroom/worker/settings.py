"""The settings of the worker."""

from pydantic import Field

from postroom.mail.limits import MAIL_BYTES, MIB
from postroom.runtime.settings import MailSettings


class WorkerSettings(MailSettings):
    max_attachment_mb: int = Field(25, ge=1, le=MAIL_BYTES // MIB // 2)
    """The largest attachment that `get_attachment` gives, in MiB. A mail of up to twice this size is read whole."""
    memory_mb: int = Field(864, ge=1)
    """The memory, in MiB, for the converters and all the mail that the worker holds. The worker itself needs more."""
    chunk_cache_mb: int = Field(128, ge=1)
    """The part of that memory for mails and attachments that are being read in chunks."""
    converters: int = Field(2, ge=1, le=64)
    """How many processes convert mail. While several tenants get mail, none uses them all."""
    conversion_seconds: float = Field(10, gt=0)
    """How long the conversion of one mail may take before it is announced without its HTML."""
    imap_timeout: float = Field(30, gt=0)
    """How many seconds a mail server may stay silent when it owes an answer."""
    idle_seconds: float = Field(180, gt=0, le=1500)
    """The longest that one IDLE lasts. Each renewal also checks for mail that the server did not announce."""
    poll_seconds: float = Field(10, gt=0)
    """How often a folder is checked where IDLE is absent or does not work."""
    warm_seconds: float = Field(240, gt=0)
    """How long a mailbox's connection for actions stays open after its last use."""
    logins_per_second: float = Field(100, gt=0)
    """The pace of this worker's logins to one mail server."""
    login_retry_seconds: float = Field(900, gt=0)
    """How long a refused login stays parked, unless its secret changes."""
    backlog_per_second: float = Field(100, gt=0)
    """The pace at which a first watch announces a folder's old unread mail, after the first 500."""

    @property
    def attachment_bytes(self) -> int:
        return self.max_attachment_mb * MIB

    @property
    def mail_bytes(self) -> int:
        return 2 * self.attachment_bytes
