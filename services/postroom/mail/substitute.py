"""Replace a pattern's matches in memory proportional to the text.

`re.sub` first collects every piece in a list, which for a text of nothing but matches is fifty times its size.
"""

import io
import re
from collections.abc import Callable
from typing import Any, AnyStr


def substitute(pattern: re.Pattern[AnyStr], replace: Callable[[re.Match[AnyStr]], AnyStr], text: AnyStr) -> AnyStr:
    out: Any = io.BytesIO() if isinstance(text, bytes) else io.StringIO(newline="")
    position = 0
    for found in pattern.finditer(text):
        out.write(text[position : found.start()] + replace(found))
        position = found.end()
    if not position:
        return text
    out.write(text[position:])
    result: AnyStr = out.getvalue()
    return result
