"""How a study's figures look."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from genbounds.core.errors import InputError, suggest
from genbounds.core.settings.base import Positive, Settings

Inches = Annotated[Positive, Field(ge=0.5, le=50)]
MEASURED = ("gap", "train_error", "test_error")


class Appearance(Settings):
    """The settings under `style`. Colours and labels are keyed by bound, setting or `gap`."""

    matplotlib: str | None = None
    """A style sheet's file, or the name of one of Matplotlib's styles."""
    width: Inches | None = None
    """The width of a figure, in inches."""
    panel_height: Inches | None = None
    """The height of one row of panels, in inches."""
    font: str | None = None
    """A font family, such as `serif`."""
    font_size: Annotated[Positive, Field(le=72)] | None = None
    """In points."""
    colours: dict[str, str] = Field(default={})
    """A colour for any bound, by its name in the tables, or for `gap`."""
    labels: dict[str, str] = Field(default={})
    """A label for any bound or setting, for `gap` or for `loss_axis`. It may hold mathematics
    between dollar signs."""
    title: bool = True
    """Whether figures have a title."""
    footer: bool = True
    """Whether figures have a footer. It names the cells that were left out, so read it before you
    turn it off."""

    def check_colours(self, quantities: Iterable[str]) -> None:
        """Refuses a colour for anything that no figure of these quantities draws."""
        known = [*MEASURED, *(name.lower() for name in quantities)]
        stems = {re.split(r"[.(]", name)[0] for name in known}
        for name in self.colours:
            if re.split(r"[.(]", name.lower())[0] not in stems:
                raise InputError(f"style.colours: unknown {name!r}; {suggest(name, known)}")
