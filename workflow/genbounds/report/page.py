"""Renders a study's results as one self-contained HTML file."""

import base64
import csv
import io
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup
from PIL import Image

TEMPLATE = Path(__file__).with_name("page.html")
MAX_ROWS = 200
"""The most rows of a table that the page shows. Its whole file can be saved from there."""
SHOWN_DIGITS = 4
MAX_PIXELS = (2000, 8000)


@dataclass(frozen=True)
class Section:
    """The part of the page that shows one target's files."""

    name: str
    caption: str
    paths: Sequence[Path]
    group: str = ""
    leads: int = 0

    def with_suffix(self, suffix: str) -> list[Path]:
        return [path for path in self.paths if path.suffix == suffix]


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    row_count: int


def page_text(
    title: str,
    note: str,
    headlines: Sequence[str],
    warnings: Sequence[str],
    sections: Sequence[Section],
    settings: str,
    versions: Mapping[str, str],
) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"base64": _base64, "markdown": _markdown, "table": _table}
    environment.filters["picture"] = _picture
    template = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
    groups: dict[str, list[Section]] = {}
    for section in sorted(sections, key=lambda section: section.name != "claims"):
        if not section.leads:
            is_figure = section.name.startswith("figure_")
            heading = "Figures of the sweeps" if is_figure else section.group or "All the numbers"
            groups.setdefault(heading, []).append(section)
    return template.render(
        title=title,
        note=note,
        leads=sorted((one for one in sections if one.leads), key=lambda one: -one.leads),
        headlines=headlines,
        warnings=warnings,
        groups=groups,
        settings=settings,
        versions=versions,
    )


def _base64(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def _picture(path: Path) -> tuple[str, str]:
    """Returns an image as base64 WebP, to keep the page small enough to send, and its caption."""
    with Image.open(path) as image:
        caption = image.info.get("Description", "")
        image.thumbnail(MAX_PIXELS)
        image.save(encoded := io.BytesIO(), "webp", quality=80, method=2)
    return base64.b64encode(encoded.getvalue()).decode(), caption


def _markdown(path: Path, has_title: bool = False) -> Markup:
    """Renders a Markdown file, with any HTML escaped. Drops its title if the page `has_title`."""
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
    tokens = parser.parse(path.read_text(encoding="utf-8"))
    if has_title and tokens and tokens[0].tag == "h1":
        del tokens[:3]
    for token in tokens:
        if has_title and token.type.startswith("heading_"):
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _table(path: Path) -> Table:
    """Reads the first rows of a CSV file, without the columns that are blank in all of them."""
    header, *rows = [*csv.reader(io.StringIO(path.read_text(encoding="utf-8")))] or [[]]
    columns = itertools.zip_longest(header, *rows[:MAX_ROWS], fillvalue="")
    filled = {column[0]: column[1:] for column in columns if any(column[1:])}
    shown = [[_short(cell) for cell in row] for row in zip(*filled.values(), strict=True)]
    return Table(list(filled), shown, len(rows))


def _short(cell: str) -> str:
    try:
        return f"{float(cell):.{SHOWN_DIGITS}g}" if "." in cell else cell
    except ValueError:
        return cell
