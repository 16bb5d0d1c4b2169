"""Stable hashes, for cache keys and for independent random streams."""

import hashlib
import json
from pathlib import Path


def key(*parts: object) -> str:
    """Hash the parts into twelve hexadecimal digits that depend only on their JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def subseed(seed: int, *purpose: object) -> int:
    """Derive the seed of one named stream. No stream depends on how much another has drawn."""
    return int(key(seed, *purpose), 16)


def contents_key(path: Path) -> str:
    """Hash a file's bytes, or the names and bytes of a folder's visible files."""
    if path.is_dir():
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
        return key({entry.name: contents_key(entry) for entry in entries})
    with path.open("rb") as file:
        return key(hashlib.file_digest(file, "sha256").hexdigest())
