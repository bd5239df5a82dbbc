"""Recognising the errors of code that is run on the wrong thread."""

import re

WRONG_THREAD = re.compile(
    r"can only be used in that same thread|only works in main thread|There is no current event loop in thread"
)


def is_thread_error(error: BaseException | None) -> bool:
    """Whether it, or its cause, is what sqlite3, `signal` or asyncio raises on the wrong thread."""
    return error is not None and (bool(WRONG_THREAD.search(str(error))) or is_thread_error(error.__cause__))
