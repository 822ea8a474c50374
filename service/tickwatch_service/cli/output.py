"""Tables, fields and JSON for a terminal. Whatever users wrote is shown as text, never as markup or escapes."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from rich.text import Text

    from tickwatch import Progress

NOTHING = "-"
# A column wraps only if it has a cell longer than this. Names get a higher limit, so that they can be copied whole.
_RIGID = 12
_RIGID_NAME = 30
_BRIEF = 60
_BAR = 20
_COLOURS = {
    **dict.fromkeys(("success", "completed", "healthy", "enabled", "sent"), "green"),
    **dict.fromkeys(("failed", "timeout", "lost", "critical", "degraded", "error"), "red"),
    **dict.fromkeys(("warning", "disabled", "interrupted", "cancelled", "skipped"), "yellow"),
}

_json_stream: ContextVar[BinaryIO] = ContextVar("json_stream")


class State(str):
    """A state or status, such as `failed`. It is coloured according to its first word."""


def plain(value: object) -> str:
    text = str(value).replace("\r\n", "\n")
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in "\n\t" else repr(each)[1:-1] for each in text)


def say(text: object = "", end: str = "\n", *, aside: bool = False) -> None:
    """Print a line. An aside goes to standard error, out of the way of whatever reads the output."""
    stream = sys.stderr if aside else sys.stdout
    print(plain(text).encode(stream.encoding, "backslashreplace").decode(stream.encoding), end=end, file=stream)
    stream.flush()


def progress_bar(progress: "Progress") -> str:
    """Return one line, as in `[#####---------------]  25%  50 of 200: a note`."""
    words = " ".join(str(progress).split())
    if (share := progress.share) is None:
        return words
    return f"[{'#' * int(share * _BAR):-<{_BAR}}] {int(share * 100):3}%  {words}"


def complain(message: str) -> None:
    from tickwatch.runtime.redaction import redact

    say(f"Error: {redact(message)}", aside=True)


def to_json(value: object, indent: int = 0) -> str:
    import json

    import msgspec

    from tickwatch_service.digits import with_digits

    text = msgspec.json.format(msgspec.json.encode(with_digits(value)), indent=indent).decode()
    # JSON lets control characters beyond ASCII pass unescaped, and some terminals obey them.
    return re.sub(r"[^\n -~]+", lambda run: run[0] if run[0].isprintable() else json.dumps(run[0])[1:-1], text)


@contextmanager
def only_json() -> Iterator[None]:
    """Keep standard output for `show_json`. What the user's modules and jobs print goes to standard error."""
    _json_stream.set(sys.stdout.buffer)
    with redirect_stdout(sys.stderr):
        yield


def show_json(value: object) -> None:
    stream = _json_stream.get()
    stream.write(to_json(value, 2).encode() + b"\n")
    stream.flush()


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, headed: bool = True) -> None:
    """Print a table. A column whose heading begins with > is aligned to the right, for numbers."""
    from rich.console import Console
    from rich.table import Table

    console = Console()
    cells = [[_cell(value) for value in row] for row in rows]
    table = Table(box=None, pad_edge=False, show_header=headed, padding=(0, 1))
    for index, heading in enumerate(headings):
        longest = _RIGID_NAME if heading in ("Task", "Started", "") else _RIGID
        rigid = console.width >= 80 and all(row[index].cell_len <= longest for row in cells)
        justify: Any = "right" if heading.startswith(">") else "left"
        table.add_column(heading.removeprefix(">"), justify=justify, no_wrap=rigid, overflow="fold")
    for row in cells:
        table.add_row(*row)
    with console.capture() as captured:
        console.print(table)
    text = re.sub(r" +$", "", captured.get(), flags=re.MULTILINE)
    print(text.encode(console.encoding, "backslashreplace").decode(console.encoding), end="", flush=True)


def show_fields(fields: Mapping[str, object]) -> None:
    show_table(("", ""), fields.items(), headed=False)


def _cell(value: object) -> "Text":
    from rich.text import Text

    if isinstance(value, State):
        return Text(value, _COLOURS.get(value.partition(" ")[0], ""))
    return Text(NOTHING if value is None else f"{value:,}" if type(value) is int else plain(value))


def brief(error: object) -> str | None:
    """Return as much of an error as suits a table. `jobs show` has the rest."""
    if error is None:
        return None
    line = str(error).partition("\n")[0]
    return line if len(line) <= _BRIEF else f"{line[: _BRIEF - 1]}…"


def local(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if moment else None


def relative(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    ahead = (moment - datetime.now(UTC)).total_seconds()
    span = duration(max(1, round(abs(ahead))))
    return f"in {span}" if ahead > 0 else f"{span} ago"


def duration(seconds: float | None) -> str | None:
    from tickwatch.clock import format_duration

    return None if seconds is None else format_duration(seconds) if seconds > 0 else "0 ms"


def megabytes(size: int | None) -> str | None:
    return None if size is None else f"{size / 1e6:,.1f} MB"


def percent(rate: float | None) -> str | None:
    # Rounded down, so that one failure in many never reads as 100%.
    return None if rate is None else f"{int(rate * 1000 + 1e-9) / 10:g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
