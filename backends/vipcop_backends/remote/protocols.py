"""The request and reply fields of services that answer a context in one POST."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import orjson

from vipcop_backends.remote.wire import task_config
from vipcop_remote.backend import Request
from vipcop_remote.errors import InputError


@dataclass(frozen=True)
class Protocol:
    """Field names. Those of the reply may be dotted paths."""

    x_train: str = "X_train"
    y_train: str = "y_train"
    x_test: str = "X_test"
    task: str | None = "task"
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Sent with every request."""
    extra_for_classes: Mapping[str, Any] = field(default_factory=dict)
    probabilities: str = "probabilities"
    predictions: str = "predictions"
    classes: str = "classes"
    tabpfn: bool = False
    """Whether requests carry Prior Labs' `task_config`, and labels as a one-column table."""

    def head(self, request: Request, config: dict[str, Any]) -> dict[str, Any]:
        """Everything in a request but the tables."""
        if self.tabpfn:
            return {"task_config": task_config(request, config), **self.extra}
        task = {self.task: request.task} if self.task else {}
        return {**task, **self.extra, **(self.extra_for_classes if request.task == "classification" else {})}

    def tables(self, request: Request, queries: bytes) -> dict[str, Any]:
        """`queries` are JSON already."""
        y = request.y[:, None] if self.tabpfn else request.y
        return {self.x_train: request.x, self.y_train: y, self.x_test: orjson.Fragment(queries)}


_TABPFN: dict[str, Any] = {"probabilities": "prediction", "predictions": "prediction", "classes": "metadata.classes"}
PROTOCOLS = {
    "tabpfn": Protocol(tabpfn=True, **_TABPFN),
    "azure": Protocol("x_train", "y_train", "x_test", tabpfn=True, **_TABPFN),
    "tabctx": Protocol("train_X", "train_y", "test_X", extra_for_classes={"return_proba": True}),
}


def choose_protocol(protocol: str | Mapping[str, Any]) -> Protocol:
    if isinstance(protocol, Mapping):
        names = [each.name for each in fields(Protocol)]
        if unknown := set(protocol) - set(names):
            raise InputError(f"A protocol has no field {unknown.pop()!r}. Its fields are {', '.join(names)}.")
        return Protocol(**protocol)
    if protocol not in PROTOCOLS:
        raise InputError(f"Unknown protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}, or give field names.")
    return PROTOCOLS[protocol]
