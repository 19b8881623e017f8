"""Markdown tables, and their publication in the docs."""

import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish_table(page, name, text):
    """Print `text`, and write it between `<!-- name -->` and `<!-- end -->` in `page`, a repository path."""
    print(f"\n{text}", flush=True)
    path = REPOSITORY / page
    updated_text, count = re.subn(
        rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}{text}\n{match[2]}",
        path.read_text(),
    )
    if count != 1:
        raise SystemExit(f"{path} must have one marker <!-- {name} -->, and has {count}.")
    path.write_text(updated_text)
