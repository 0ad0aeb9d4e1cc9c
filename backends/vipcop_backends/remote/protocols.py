"""The request and reply fields of services that answer a context in one POST."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from vipcop_backends.remote.wire import task_config
from vipcop_remote.backend import Request
from vipcop_remote.errors import InputError


@dataclass(frozen=True)
class Protocol:
    """A service's field names. Those of the reply may be dotted paths.

    Its `repr` is part of an endpoint's identity. If the class or a field were renamed, or a field
    added, recorded runs would no longer resume.
    """

    x_train: str = "X_train"
    y_train: str = "y_train"
    x_test: str = "X_test"
    task: str | None = "task"
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Sent with every request."""
    extra_for_classes: Mapping[str, Any] = field(default_factory=dict)
    """Sent with every classification request."""
    probabilities: str = "probabilities"
    predictions: str = "predictions"
    classes: str = "classes"
    tabpfn: bool = False
    """Whether requests carry Prior Labs' `task_config`, and labels as a one-column table."""

    def settings(self, request: Request, config: dict[str, Any]) -> dict[str, Any]:
        """Everything in a request's body but the tables."""
        if self.tabpfn:
            return {"task_config": task_config(request, config), **self.extra}
        body: dict[str, Any] = {self.task: request.task} if self.task else {}
        body.update(self.extra)
        if request.task == "classification":
            body.update(self.extra_for_classes)
        return body

    def context(self, request: Request) -> dict[str, Any]:
        """The context in a request's body."""
        return {
            self.x_train: request.x,
            self.y_train: request.y[:, None] if self.tabpfn else request.y,
        }


_TABPFN = Protocol(
    probabilities="prediction",
    predictions="prediction",
    classes="metadata.classes",
    tabpfn=True,
)
PROTOCOLS = {
    "tabpfn": _TABPFN,
    "azure": replace(_TABPFN, x_train="x_train", x_test="x_test"),
    "tabctx": Protocol("train_X", "train_y", "test_X", extra_for_classes={"return_proba": True}),
}


def choose_protocol(protocol: str | Mapping[str, Any]) -> Protocol:
    """The protocol with this name, or with these field names.

    Raises:
        InputError: The name, or one of the fields, is unknown.
    """
    if isinstance(protocol, Mapping):
        names = [each.name for each in fields(Protocol)]
        unknown = set(protocol) - set(names)
        if unknown:
            raise InputError(
                f"A protocol has no field {unknown.pop()!r}. Its fields are {', '.join(names)}.",
            )
        return Protocol(**protocol)
    if protocol not in PROTOCOLS:
        raise InputError(
            f"Unknown protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}, or give field names.",
        )
    return PROTOCOLS[protocol]
