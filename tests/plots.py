"""Reads back what figures show."""

from contextlib import contextmanager
from unittest import mock

from matplotlib.figure import Figure
from matplotlib.text import Text


@contextmanager
def saved_figures():
    """Collects figures by their files' stems, in place of rendering them."""
    figures = {}

    def keep(figure, path, **options):
        figures[path.name.split(".")[1]] = figure  # a temporary name begins with a dot
        path.touch()

    with mock.patch.object(Figure, "savefig", keep):
        yield figures


def curves(ax):
    """The heights of each labelled line, by its label."""
    found = {line.get_label(): line for line in ax.lines}
    found |= {bars.get_label(): bars.lines[0] for bars in ax.containers}
    return {
        label: list(line.get_ydata()) for label, line in found.items() if label and label[0] != "_"
    }


def error_bars(ax, label):
    """The half-length of each bar that is drawn."""
    (bars,) = (bars for bars in ax.containers if bars.get_label() == label)
    drawn = (ends for ends in bars.lines[2][0].get_segments() if len(ends) == 2)
    return [(high - low) / 2 for (_, low), (_, high) in drawn]


def text_of(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())
