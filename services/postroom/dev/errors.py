"""The one way in which the local stack fails. This file needs nothing of the `dev` extra."""

import importlib.util

DEV_EXTRA = ("aiosmtpd", "trustme")


class StackError(Exception):
    """Something the user can put right. The message says what went wrong, and what to do."""


def require_dev_extra() -> None:
    if missing := [name for name in DEV_EXTRA if not importlib.util.find_spec(name)]:
        raise StackError(f"The local stack needs Postroom's `dev` extra. Run `pip install {' '.join(missing)}`.")
