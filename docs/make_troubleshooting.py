"""Writes troubleshooting.md from the table of errors that `explain` knows."""

import itertools
import pathlib
import re

from specbridge.mismatch.known import known_errors

PAGE = pathlib.Path(__file__).with_name("troubleshooting.md")
OPENING = """# Troubleshooting

Search this page for the words of your error, or let [`explain`](diagnosis.md#explain) do it: it
knows all of these, and for structures, shapes and dtypes it also names the leaf.
"""


def _cell(text):
    return re.sub(r"\{\w+\}", "…", text).strip()


def _prose(text):
    return re.sub(r"([*\[\]])", r"\\\1", _cell(text))


def page():
    lines = [OPENING]
    for subject, errors in itertools.groupby(known_errors(), lambda error: error.subject):
        lines += [f"## {subject}", "", "| The error says | Cause | Fix |", "|---|---|---|"]
        for error in errors:
            says = "<br>".join(f"`` {_cell(words)} ``" for words in error.says)
            cause = _prose(f"Expected {error.expected}; found {error.found}.")
            lines.append(f"| {says} | {cause} | {_prose(error.fix)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
