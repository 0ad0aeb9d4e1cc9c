"""A request as several calls: its queries in runs, and each run once for every output code."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.scoring.output_codes import class_probabilities, codebook
from vipcop_remote.scoring.pending import PendingRequest


class Span(NamedTuple):
    """A run of a request's queries, and the row of the codebook to label its context with."""

    code: int
    start: int
    stop: int


class Pieces:
    """The answers so far to the pieces of one request.

    A piece's key says which queries it covers. So whatever was paid for is found again, even if
    the limits have changed since.

    Args:
        request: The whole.
        most_classes: The model's limit.
    """

    def __init__(self, request: PendingRequest, most_classes: int | None) -> None:
        self.request = request
        self._codes = None
        if most_classes and request.classes > most_classes:
            self._codes = codebook(request.classes, most_classes)
        self.prefix = f"{request.key}#{'' if self._codes is None else most_classes}:"
        self._answers: dict[Span, Floats] = {}

    def add(self, answers: Mapping[str, Floats]) -> None:
        """Take the answers of some pieces, by key."""
        for key, answer in answers.items():
            self._answers[Span(*map(int, key.removeprefix(self.prefix).split(":")))] = answer

    def gaps(self) -> list[Span]:
        """The runs of queries that have no answer yet."""
        count = self.request.shape.queries
        gaps = []
        for code in range(1 if self._codes is None else len(self._codes)):
            reached = 0
            for span in [*self._spans(code), Span(code, count, count)]:
                if span.start > reached:
                    gaps.append(Span(code, reached, span.start))
                reached = max(reached, span.stop)
        return gaps

    def piece(self, span: Span, tables: Callable[[], tuple[Floats, Floats]]) -> PendingRequest:
        """The request for one span. If that covers everything, it is the whole request."""
        if self._codes is None and span == Span(0, 0, self.request.shape.queries):
            return self.request
        key = self.prefix + ":".join(map(str, span))
        piece = self.request.piece(key, span.start, span.stop, tables)
        return piece if self._codes is None else piece.regrouped(self._codes[span.code])

    def whole_answer(self) -> Floats:
        """What one call would have answered. There must be no gaps."""
        if self._codes is None:
            return self._joined(0)
        answers = [self._joined(code) for code in range(len(self._codes))]
        return class_probabilities(self._codes, answers)

    def _spans(self, code: int) -> list[Span]:
        return sorted(span for span in self._answers if span.code == code)

    def _joined(self, code: int) -> Floats:
        spans = self._spans(code)
        answer = np.empty((self.request.shape.queries, *self._answers[spans[0]].shape[1:]))
        for span in spans:
            answer[span.start : span.stop] = self._answers[span]
        return answer
