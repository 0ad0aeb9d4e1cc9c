"""Benchmark tables and models."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from vipcop_remote import connect


@dataclass(frozen=True)
class Splits:
    """Training, validation and test rows, 64 to 16 to 20."""

    x: np.ndarray
    y: np.ndarray
    x_val: np.ndarray
    y_val: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def table_paths(folder: Path, only: list[str] | None = None) -> list[Path]:
    paths = sorted(
        (path for path in folder.iterdir() if path.suffix in (".parquet", ".csv")), key=lambda path: path.stem.lower()
    )
    return [path for path in paths if not only or path.stem in only]


def read(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    """The label is the column `target`, or else the last one."""
    frame = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    return frame, frame.pop("target" if "target" in frame else frame.columns[-1])


def is_regression(labels: pd.Series) -> bool:
    return labels.dtype.kind == "f" and labels.nunique() > 20


def make_splits(frame: pd.DataFrame, labels: pd.Series, seed: int) -> Splits:
    """Text becomes codes and gaps become medians, so that every method and model sees the same numbers."""
    regression = is_regression(labels)
    y = labels.to_numpy() if regression else pd.factorize(labels, sort=True)[0]
    codes = {name: pd.factorize(frame[name], sort=True)[0] for name in frame.select_dtypes(exclude="number")}
    numbers = frame.assign(**codes)
    x = numbers.fillna(numbers.median()).to_numpy(np.float32)

    def fifth(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        return train_test_split(x, y, test_size=0.2, stratify=None if regression else y, random_state=seed)

    x, x_test, y, y_test = fifth(x, y)
    x, x_val, y, y_val = fifth(x, y)
    return Splits(x, y, x_val, y_val, x_test, y_test)


def model(name: str) -> Any:
    """A backend's name or URL, a checkpoint file for `tabpfn`, or `module:Class` for an estimator."""
    if Path(name).is_file():
        return connect("tabpfn", model_path=name, n_estimators=1, ignore_pretraining_limits=True)
    return connect(pkgutil.resolve_name(name)() if ":" in name and "://" not in name else name)
