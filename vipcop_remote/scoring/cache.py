"""The user's cache folder."""

import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

HOW_TO_GET_A_CACHE = "Set VIPCOP_CACHE_DIR to a folder that can be written."


def cache_folder(*parts: str) -> Path:
    return Path(os.environ.get("VIPCOP_CACHE_DIR") or user_cache_path("vipcop-remote"), *parts)


def can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"?")
    except OSError:
        return False
    return True
