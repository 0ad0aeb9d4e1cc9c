"""Cloning estimators, without a copy of the torch network inside them for each clone."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from sklearn.base import clone


def copy_of(estimator: Any) -> Any:
    """A clone, or a deep copy of what scikit-learn cannot clone."""
    return clone(estimator) if _lists_its_options(estimator) else copy.deepcopy(estimator)


def options_of(estimator: Any) -> dict[str, Any]:
    """An estimator's options, with those of its parts. A plain object has none."""
    if _lists_its_options(estimator):
        return estimator.get_params()
    return dict(vars(estimator)) if hasattr(estimator, "get_params") else {}


def set_options(estimator: Any, options: dict[str, Any]) -> None:
    """Change some of its `options_of`."""
    if _lists_its_options(estimator):
        estimator.set_params(**options)
    else:
        vars(estimator).update(options)


def _lists_its_options(estimator: Any) -> bool:
    """`get_params` raises if the constructor takes `*args`, as tabpfn-client's for Azure does."""
    if not hasattr(estimator, "get_params"):
        return False
    try:
        estimator.get_params()
    except RuntimeError:
        return False
    return True


class Cloner:
    """Clones an estimator. Clones that are used one after another share one copy of its networks.

    A copy is passed on only if its weights are as they were. So an estimator that trains its
    network still starts every context from the weights that it was given.

    Attributes:
        network_bytes: The size of the weights that a clone holds.
    """

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        self._idle: list[_Template] = []
        weights = _weights(_networks(estimator))
        self.network_bytes = sum(tensor.numel() * tensor.element_size() for tensor in weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cloner, (self._estimator,)  # a cluster's workers need none of the idle copies

    def to_keep(self) -> Any:
        """A clone that shares nothing."""
        return copy_of(self._estimator)

    @contextmanager
    def for_one_call(self) -> Iterator[Any]:
        """A clone that must not be used after the block."""
        if not self.network_bytes:
            yield self.to_keep()
            return
        try:
            template = self._idle.pop()  # it is atomic, so each thread gets its own
        except IndexError:
            template = _Template(self.to_keep())
        yield template.clone()
        if template.is_unchanged():
            self._idle.append(template)


class _Template:
    """An unfitted estimator, whose clones hold its very networks."""

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        self._networks = _networks(estimator)
        self._checksums = _checksums(self._networks)

    def clone(self) -> Any:
        # `clone` makes a deep copy of each parameter. The networks are exempt only for that long,
        # since an estimator may copy its network in order to train the copy.
        for network in self._networks:
            vars(network)["__deepcopy__"] = partial(_itself, network)
        try:
            return copy_of(self._estimator)
        finally:
            for network in self._networks:
                vars(network).pop("__deepcopy__", None)

    def is_unchanged(self) -> bool:
        return _checksums(self._networks) == self._checksums


def _itself(network: Any, memo: object) -> Any:
    return network


def _networks(estimator: Any) -> list[Any]:
    """The torch modules among an estimator's attributes, at any depth, if they can be shared."""
    torch = sys.modules.get("torch")
    if torch is None:  # it was never imported
        return []
    networks = []
    pending = [estimator]
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, type | ModuleType):
            continue
        seen.add(id(value))
        if isinstance(value, torch.nn.Parameter):
            return []  # an optimizer's copy of it would be cut off from the shared network
        if isinstance(value, torch.nn.Module) and not hasattr(value, "fit"):
            networks.append(value)
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
        else:
            pending += getattr(value, "__dict__", {}).values()
    return networks if all(map(_has_plain_bits, _weights(networks))) else []


def _has_plain_bits(tensor: Any) -> bool:
    """Whether `_checksums` can read it, unlike a lazy, sparse or quantised tensor."""
    import torch

    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (tensor.is_meta or tensor.is_quantized)


def _weights(networks: list[Any]) -> list[Any]:
    return [tensor for each in networks for tensor in (*each.parameters(), *each.buffers())]


def _checksums(networks: list[Any]) -> list[int]:
    """The sum of each tensor's bits as integers, which is exact, and the same on any device."""
    import torch

    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32}
    checksums = []
    for tensor in _weights(networks):
        dtype = integers.get(tensor.element_size(), torch.int64)
        checksums.append(int(tensor.detach().flatten().view(dtype).sum(dtype=dtype)))
    return checksums
