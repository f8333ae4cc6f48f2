"""Markdown tables, printed a row at a time, and kept up to date in a page of the docs."""

from itertools import takewhile
from pathlib import Path


def line_of(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def row(*cells: str) -> None:
    print(line_of(*cells), flush=True)


def header(*titles: str) -> None:
    row(*titles)
    row(*("---" for _ in titles))


def show_seconds(seconds: float) -> str:
    amount, unit = (seconds, "s") if seconds >= 0.9995 else (1000 * seconds, "ms")
    return f"{amount:#.3g}".rstrip(".") + " " + unit


def show_bytes(count: float) -> str:
    return f"{count / 2**30:.2f} GiB" if count >= 2**29 else f"{count / 2**20:.0f} MiB"


class Table:
    """The page, if there is one, must have a table with these titles. A new row replaces the one
    that has the same first cell, or else goes last."""

    def __init__(self, titles: tuple[str, ...], page: Path | None) -> None:
        self.titles, self.page = titles, page
        header(*titles)

    def add(self, *cells: str, in_page: bool = True) -> None:
        row(*cells)
        if not self.page or not in_page:
            return
        lines = self.page.read_text().split("\n")
        first = lines.index(line_of(*self.titles)) + 2
        old = list(takewhile(lambda line: line.startswith("|"), lines[first:]))
        rows = {line.split("|")[1].strip(): line for line in old} | {cells[0]: line_of(*cells)}
        lines[first : first + len(old)] = rows.values()
        self.page.write_text("\n".join(lines))
