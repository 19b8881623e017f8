"""The Markdown pages agree with the code and with each other."""

import re
from pathlib import Path

from windvane.briefing.risk import REASON_LEVELS
from windvane.settings.loading import parse_settings
from windvane.settings.schema import Settings

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text()
    for pattern in ("*.md", "docs/*.md", "model/*.md", "benchmarks/**/*.md", "training/**/*.md")
    for path in ROOT.glob(pattern)
}


def list_anchors(text):
    headings = re.findall(r"(?m)^#+ (.*)", text)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    broken_links = []
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            if not path.exists() or (anchor and anchor not in list_anchors(path.read_text())):
                broken_links.append(f"{page.relative_to(ROOT)}: {target}#{anchor}")
    assert broken_links == []


def test_every_setting_is_listed():
    names = Settings.model_fields.keys() - {"airport", "aircraft", "alerts"}
    assert [name for name in names if f"`{name}`" not in PAGES[ROOT / "docs/settings.md"]] == []


def test_toml_examples_load():
    examples = [example for text in PAGES.values() for example in re.findall(r"(?s)```toml\n(.*?)```", text)]
    assert len(examples) > 3
    for example in examples:
        assert parse_settings(example, ROOT / "windvane.toml").list_served_airports()


def test_risk_table_gives_every_reason_its_level():
    level, levels = None, {}
    section = PAGES[ROOT / "docs/limits.md"].split("\n## ")[1]
    for level_cell, reasons_cell in re.findall(r"(?m)^\| (?:`(\w+)` )?\|.*\|(.*)\|$", section):
        level = level_cell or level
        levels |= dict.fromkeys(re.findall(r"`(\w+)`", reasons_cell), level)
    assert levels == REASON_LEVELS
