"""The files that a model names. New weights at the same path are another model."""

import hashlib
import os
import re
from functools import lru_cache
from pathlib import Path

_WEIGHTS_SUFFIX = re.compile(
    r"\.(ckpt|pth?|safetensors|onnx|gguf|h5|keras|cbm|ubj"  # deep learning and boosting
    r"|pkl|pickle|joblib|np[yz]|bin|model)"
)
_WEIGHTS_NAME = re.compile(r"(?i)model|weights|checkpoint|ckpt")
_LOG_NAME = re.compile(r"(?i)(^|[^a-z])(logs?|cache)($|[^a-z])")
_LONGEST_PATH = 1024  # longer text is not worth a look at the disk
# Bytes. A smaller file is read every time: it can be rewritten within one tick of the disk's clock.
_LARGE = 10_000_000


def contents(text: str, name: str, *, weights_only: bool) -> str | None:
    """A digest of the file that `text` names, or of the weights in that folder, or else None.

    Args:
        name: The variable that holds `text`.
        weights_only: Whether the model writes files too, so that a file may be its log.
    """
    named_as_weights = bool(_WEIGHTS_NAME.search(name))
    looks_like_a_path = named_as_weights or "." in text or os.sep in text
    if not looks_like_a_path or not 0 < len(text) <= _LONGEST_PATH:
        return None
    # `os.path`, because pathlib raises for text that is no path, such as "~x" or a long sentence.
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        inside = sorted(path.iterdir()) if named_as_weights else []
        weights = [each for each in inside if _is_weights(each) and each.is_file()]
        return " ".join(map(checksum, weights)) or None
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    may_be_log = weights_only or _LOG_NAME.search(f"{name} {path.suffix}")
    is_weights = _is_weights(path) or (named_as_weights and not _LOG_NAME.search(name))
    if may_be_log and not is_weights:
        return None
    return checksum(path)


def checksum(path: Path) -> str:
    """The SHA-256 of a file. A large one is read again only once it has been touched."""
    stat = path.stat()
    if stat.st_size < _LARGE:
        return _sha256(path)
    state = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return _cached_checksum(path.absolute(), state)


def _is_weights(path: Path) -> bool:
    return bool(_WEIGHTS_SUFFIX.fullmatch(path.suffix))


@lru_cache(maxsize=64)
def _cached_checksum(path: Path, state: tuple[int, ...]) -> str:
    return _sha256(path)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
