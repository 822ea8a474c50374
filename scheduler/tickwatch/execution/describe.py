"""Describe what a handler returned or raised. Nothing here may fail, however strange the value."""

import os
import sysconfig
import traceback

import msgspec

from tickwatch.errors import InvalidArgumentError
from tickwatch.jobs.arrival import check_finite
from tickwatch.jobs.codec import to_json
from tickwatch.models import ErrorInfo

MAX_MESSAGE = 4_000
MAX_TRACEBACK = 32_000

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def storable(text: str, limit: int) -> str:
    """Cut the middle out of long text, and escape what a database would refuse."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}\n[… {len(text) - limit:,} characters left out …]\n{text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def encode_result(value: object) -> str | None:
    """Return the result as JSON. One that cannot be stored becomes a note that says why; the job still succeeded."""
    if value is None:
        return None
    try:
        text = to_json(value, "The result")
        msgspec.json.decode(text)
    except Exception as error:
        return msgspec.json.encode(f"[not stored] {describe_error(error).message}").decode()
    return text


def exact_result(value: object, subject: str) -> str | None:
    """Return a result that a workflow will read back as JSON, or raise `InvalidArgumentError`."""
    if value is None:
        return None
    text = to_json(value, subject, read_back=True)
    if "null" in text:
        try:
            check_finite(value)
        except InvalidArgumentError:
            raise InvalidArgumentError(f"{subject} holds a number that JSON cannot express.", "result") from None
    return text


def describe_error(error: BaseException) -> ErrorInfo:
    kind = storable(type(error).__qualname__, 200)
    try:
        return _described(kind, error)
    except BaseException:
        return ErrorInfo(kind, "The error could not be described.")


def _described(kind: str, error: BaseException) -> ErrorInfo:
    report = traceback.TracebackException.from_exception(error, limit=-100, compact=True)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OUR_FOLDER)]
    # The line to name is the user's own, if there is one, and not the library's that it called.
    own = [frame for frame in report.stack if not frame.filename.startswith(_LIBRARIES)]
    last = (own or report.stack)[-1] if report.stack else None
    codes = (getattr(error, name, None) for name in ("code", "errno", "returncode", "status_code"))
    code = next((code for code in codes if isinstance(code, int | str)), None)
    return ErrorInfo(
        type=kind,
        message=storable(str(report), MAX_MESSAGE),
        code=None
        if code is None
        else int(code)
        if isinstance(code, int) and abs(code) < 2**53
        else storable(str(code), 200),
        file=storable(last.filename, 1000) if last else None,
        line=last.lineno if last else None,
        traceback=storable("".join(report.format()), MAX_TRACEBACK) if last else None,
    )
