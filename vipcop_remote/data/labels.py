"""Class labels: which classes a table has, and the class of each label in another."""

import re
from typing import Any

import numpy as np
import pandas as pd

from vipcop_remote.core.context import Ints
from vipcop_remote.core.metrics import Labels
from vipcop_remote.core.schema.categories import positions_among
from vipcop_remote.core.schema.formats import STYLE, Style, unparsable
from vipcop_remote.core.schema.numbers import parse_numbers
from vipcop_remote.core.schema.offsets import FLOAT64_WHOLE
from vipcop_remote.core.schema.text import MISSING, distinct_values, word_for

_NUMBER_TYPES = (int, float, np.number, np.bool_)
_INTEGER = re.compile(r"[-+]?\d{1,18}")  # any of these fits 64 bits
_PADDED_FRACTION = re.compile(r"\d*[.,]\d*[1-9]0+")  # 1.10 would come back as 1.1


def is_from_file(labels: pd.Series) -> bool:
    """In a file of text, "7" may mean the number. In Python, a string is a string."""
    return STYLE in labels.attrs


def classes_of(labels: pd.Series) -> Labels:
    """The distinct labels, sorted. Booleans and numbers keep their type, and the rest are text."""
    distinct = [label for label in _distinct(labels)[1] if not _is_blank(label)]
    filled = [label for label in distinct if not is_missing_word(label)]
    if filled and all(isinstance(label, _NUMBER_TYPES) for label in filled):
        return np.unique(np.array(filled))
    words = [label if isinstance(label, str) else word_for(label) for label in filled]
    if not words or unparsable([word.strip() for word in words], "number"):
        words += filter(is_missing_word, distinct)  # among words, NA is one of them
    elif is_from_file(labels):
        numbers = _as_numbers(sorted(set(words)), Style.of(labels))
        if numbers is not None:
            return numbers
    return np.array(sorted(set(words)), object)


def with_new_classes(classes: Labels, labels: pd.Series) -> Labels:
    """These classes, and those that only this further table has."""
    unknown = labels[codes_among(labels, classes) < 0]
    new = [label for label in classes_of(unknown).tolist() if not is_missing_word(label)]
    if not new:
        return classes
    if classes.dtype.kind in "biuf" and not isinstance(new[0], str):
        return np.union1d(classes, new)
    return np.array(sorted({str(label) for label in [*classes.tolist(), *new]}), object)


def codes_among(labels: pd.Series, classes: Labels) -> Ints:
    """Each label's position in `classes`, in any type or case. It is -1 if unknown or missing."""
    codes, distinct = _distinct(labels)
    if classes.dtype.kind in "biuf":
        positions = _among_numbers(distinct, classes, Style.of(labels))
    else:
        positions = _among_words(distinct, classes.tolist(), Style.of(labels))
    return np.append(positions, -1).astype(np.int64)[codes]


def is_missing_word(label: object) -> bool:
    return isinstance(label, str) and bool(MISSING.fullmatch(label.strip()))


def _is_blank(label: object) -> bool:
    return isinstance(label, str) and not label.strip()


def _distinct(labels: pd.Series) -> tuple[Any, list[Any]]:
    codes, distinct = distinct_values(labels)
    if is_from_file(labels):  # without the spaces that a file may have around them
        distinct = [label.strip() if isinstance(label, str) else label for label in distinct]
    return codes, distinct


def _as_numbers(words: list[str], style: Style) -> Labels | None:
    """A file's labels as numbers, unless that would merge two of them or change how one reads."""
    if all(map(_INTEGER.fullmatch, words)):
        numbers = np.unique([int(word) for word in words])
    else:
        numbers = np.unique(parse_numbers(words, style.number_format))
    would_change = len(numbers) < len(words) or any(map(_PADDED_FRACTION.fullmatch, words))
    if would_change or np.isnan(numbers).any():
        return None
    if numbers.dtype.kind == "i":
        return numbers
    if np.abs(numbers).max() >= FLOAT64_WHOLE:
        return None
    return numbers.astype(np.int64) if np.all(numbers == np.round(numbers)) else numbers


def _among_numbers(labels: list[Any], classes: Labels, style: Style) -> Ints:
    positions = {number: position for position, number in enumerate(classes.tolist())}

    def number_for(label: object) -> object:
        if isinstance(label, _NUMBER_TYPES):
            return label
        word = word_for(label)
        if word in ("True", "False"):
            return word == "True"
        if _INTEGER.fullmatch(word):
            return int(word)
        return parse_numbers([word], style.number_format)[0]

    return np.array([positions.get(number_for(label), -1) for label in labels], np.int64)


def _among_words(labels: list[Any], classes: list[Any], style: Style) -> Ints:
    exact = {str(label): position for position, label in enumerate(classes)}
    known = [word_for(label) for label in classes]
    words = [word_for(label) for label in labels]
    positions = positions_among(words, known, decimal=style.decimal)
    present = {label for label in labels if isinstance(label, str)}
    for at, label in enumerate(labels):
        if str(label) in exact:
            positions[at] = exact[str(label)]
        elif _PADDED_FRACTION.fullmatch(words[at]) and classes[positions[at]] in present:
            positions[at] = -1  # a table that has both 1.1 and 1.10 means two things by them
    return positions
