"""The Python SDK: `async with Client() as client`, then `async for turn in client.turns()`."""

from postroom.client.admin import Admin
from postroom.client.client import Client
from postroom.client.feed import Delivery, Mail, Turn
from postroom.client.mailbox import Mailbox
from postroom.client.options import File
from postroom.contract.errors import (
    AlreadyReplied,
    Conflict,
    Forbidden,
    Invalid,
    MachineMail,
    NotFound,
    OwnAddress,
    PostroomError,
    RateLimited,
    RecipientNotAllowed,
    StaleUid,
    Superseded,
    TakenOver,
    TooLarge,
    Unauthenticated,
    Unavailable,
)
from postroom.contract.message import Message
from postroom.contract.outgoing import Outgoing
from postroom.contract.requests import Attach
from postroom.contract.trace import traced

__all__ = [
    "Admin",
    "AlreadyReplied",
    "Attach",
    "Client",
    "Conflict",
    "Delivery",
    "File",
    "Forbidden",
    "Invalid",
    "MachineMail",
    "Mail",
    "Mailbox",
    "Message",
    "NotFound",
    "Outgoing",
    "OwnAddress",
    "PostroomError",
    "RateLimited",
    "RecipientNotAllowed",
    "StaleUid",
    "Superseded",
    "TakenOver",
    "TooLarge",
    "Turn",
    "Unauthenticated",
    "Unavailable",
    "traced",
]
