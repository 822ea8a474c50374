"""Show what a job printed as a terminal would: with its colours, and only the last state of a redrawn line."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from tickwatch.execution.describe import storable
from tickwatch.runtime.redaction import redact
from tickwatch_dashboards.console.wording import LONGEST_TEXT

if TYPE_CHECKING:
    from rich.style import Style

_COLOURS = (None, "red", "green", "yellow", "blue", "magenta", "cyan", None)


def terminal(output: str) -> list[tuple[str, str]]:
    """Split output into pieces, each with its CSS classes. Secrets are masked."""
    output = storable(output, LONGEST_TEXT)
    if "\x1b" not in output and "\r" not in output:
        return [("", redact(output))]
    alike = groupby(_pieces(output), lambda piece: piece[0])
    return [(classes, "".join(text for _, text in pieces)) for classes, pieces in alike]


def _pieces(output: str) -> Iterator[tuple[str, str]]:
    from rich.ansi import AnsiDecoder
    from rich.style import Style

    decoder = AnsiDecoder()
    for number, line in enumerate(output.split("\n")):
        if number:
            yield "", "\n"
        # Earlier states are decoded too, since a colour that they set lasts.
        states = [decoder.decode_line(state) for state in line.split("\r")]
        text = next((state for state in reversed(states) if state.plain.strip()), states[-1])
        plain, at = text.plain, 0
        # Codes can lie between a name and its secret, so a line with one is shown without colours.
        if (masked := redact(plain)) != plain:
            yield "", masked
            continue
        for start, end, style in text.spans:
            yield "", plain[at:start]
            yield _classes(style) if isinstance(style, Style) else "", plain[start:end]
            at = end
        yield "", plain[at:]


def _classes(style: "Style") -> str:
    """Keep to six colours that suit both themes. The content security policy allows no inline styles anyway."""
    from rich.color import ColorSystem

    number = style.color.downgrade(ColorSystem.STANDARD).number if style.color else None
    names = [_COLOURS[(number or 0) % 8], style.bold and "bold", (style.dim or number == 8) and "dim"]
    return " ".join(f"ansi-{name}" for name in names if name)
