"""What a user's file brings with it: the modules that it imports."""

from collections.abc import Sequence
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any


class _LocalFinder(ModuleFinder):
    """Also enters packages that have no __init__.py."""

    def import_module(self, partname: str, fqname: str, parent: Any) -> Any:
        places = [
            Path(folder, partname) for folder in (parent.__path__ or () if parent else self.path)
        ]
        is_regular = any(
            place.with_suffix(".py").exists() or (place / "__init__.py").exists()
            for place in places
        )
        folders = [str(place) for place in places if place.is_dir()]
        if folders and not is_regular:
            self.add_module(fqname).__path__ = folders  # type: ignore[attr-defined]
        return super().import_module(partname, fqname, parent)


def visible_sources(script: Path, folders: Sequence[Path] = ()) -> list[Path]:
    """The script, and the modules that its import statements find beside it or in the folders."""
    finder = _LocalFinder(path=[str(folder) for folder in (script.parent, *folders)])
    finder.run_script(str(script))
    files = (module.__file__ for module in finder.modules.values())  # type: ignore[attr-defined]
    return sorted({Path(file) for file in files if file})
