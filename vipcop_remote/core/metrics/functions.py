"""Plain functions `(y_true, prediction)` as metrics.

Unlike a scorer, a function does not state whether it takes labels or probabilities, or whether
greater is better. So it is tried on made-up predictions, in each form that it might take. Where
two forms work and disagree, the user is asked for a scorer: a guess could optimise the wrong thing.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vipcop_remote.core.context import Floats
from vipcop_remote.core.metrics.calling import Call, as_metric, signature_of
from vipcop_remote.core.metrics.metric import Labels, Metric
from vipcop_remote.core.metrics.probing import Probe, directions
from vipcop_remote.errors import InputError

Function = Callable[..., float]

ASK_FOR_A_SCORER = (
    "Pass a scorer, which states that: sklearn.metrics.make_scorer(function, greater_is_better=..., "
    'response_method="predict" or "predict_proba"), with pos_label=... if it is about one class.'
)


class _Ambiguous(Exception):
    """The function runs, but could be meant in more than one way."""


class _Unusable(Exception):
    """The function gives no useful value on any kind of prediction."""


@dataclass(frozen=True)
class _Form:
    """One form of predictions, such as labels, and how the function did on the probe in it."""

    takes: str
    call: Call
    values: Floats
    fault: str
    """Why this form does not work. Empty if it does."""


def from_function(function: Function, y: Labels, classes: Labels | None) -> Metric:
    name = name_of(function)
    signature = signature_of(function)
    probe = Probe.like(y, classes)
    try:
        form = _find_form(_without_warnings(function), probe)
        found = directions(form.values)
        if len(found) > 1:
            raise _Ambiguous(
                "it is unclear whether more or less is better, as some errors raise it and others lower it"
            )
    except _Unusable as fault:
        raise InputError(f"The metric {name}(y_true, prediction) cannot be used. {fault}") from None
    except _Ambiguous as doubt:
        raise InputError(f"The metric {name}(y_true, prediction) is in doubt: {doubt}. {ASK_FOR_A_SCORER}") from None
    metric = as_metric(name, form.call, classes, on_labels=form.takes == "labels")
    return replace(metric, greater_is_better=found == {1}, signature=signature)


def name_of(function: Function) -> str:
    inner = _unwrapped(function)
    return getattr(inner, "__name__", type(inner).__name__)


def is_deviance(function: Function) -> bool:
    """Whether it is a scikit-learn deviance. Those mean regression, even for small counts."""
    return _module_of(function).startswith("sklearn.") and name_of(function).endswith("_deviance")


def _unwrapped(function: Function) -> Function:
    while isinstance(function, partial):
        function = function.func
    return function


def _module_of(function: Function) -> str:
    return getattr(_unwrapped(function), "__module__", None) or ""


def _default(function: Function, parameter: str) -> Any:
    """A parameter's default, which `functools.partial` may have set, or None."""
    try:
        default = inspect.signature(function).parameters[parameter].default
    except (KeyError, ValueError):
        return None
    return None if default is inspect.Parameter.empty else default


def _without_warnings(function: Function) -> Function:
    """scikit-learn's `zero_division="warn"` gives 0 too, but warns for each bootstrap sample."""
    if _default(function, "zero_division") == "warn":
        return partial(function, zero_division=0)
    return function


def _try(takes: str, call: Call, probe: Probe) -> _Form:
    try:
        values = probe.values(call)
    except Exception as error:
        return _Form(takes, call, np.zeros(0), f"{type(error).__name__}: {error}")
    fault = "" if directions(values) else "it does not tell a right answer from a wrong one"
    return _Form(takes, call, values, fault)


def _find_form(function: Function, probe: Probe) -> _Form:
    def as_it_is(truth: Labels, answer: Floats, classes: Any) -> float:
        return function(truth, answer)

    def as_labels(truth: Labels, answer: Floats, classes: Any) -> float:
        return function(truth, classes[answer.argmax(1)])

    if probe.classes is None:
        numbers = _try("numbers", as_it_is, probe)
        if numbers.fault:
            raise _Unusable(f"Given numbers, as the task is regression: {numbers.fault}")
        return numbers

    labels = _try("labels", as_labels, probe)
    if not labels.fault and _module_of(function).startswith("sklearn.metrics.cluster"):
        return labels  # these only warn when given probabilities, where others refuse
    if len(probe.classes) == 2:
        both = _try("all probabilities", as_it_is, probe)
        probabilities = _between_two_classes(function, probe, both)
    else:
        probabilities = _try("all probabilities", partial(_among_many_classes, function), probe)

    if labels.fault and probabilities.fault:
        raise _Unusable(f"Given labels: {labels.fault}\nGiven {probabilities.takes}: {probabilities.fault}")
    if probabilities.fault:
        return labels
    if not labels.fault and _is_linear(probabilities, probe):
        raise _Ambiguous("it takes labels as well as probabilities, and gives different values for them")
    return probabilities


def _among_many_classes(function: Function, truth: Labels, answer: Floats, classes: Any) -> float:
    """On rows that hold only two classes, scikit-learn's ranking metrics want just one column."""
    try:
        return function(truth, answer)
    except ValueError:
        if len(classes) != 2:
            raise
    return function(truth, answer[:, 1])


def _between_two_classes(function: Function, probe: Probe, both: _Form) -> _Form:
    """The form with one class's probability, or else the one with `both`."""
    assert probe.classes is not None
    stated = [_default(function, "pos_label") == label for label in probe.classes.tolist()]
    column = 0 if stated[0] else 1

    def with_one_column(truth: Labels, answer: Floats, classes: Any) -> float:
        return function(truth, answer[:, column])

    one = _try("one class's probability", with_one_column, probe)
    if one.fault:
        return one if both.fault else both
    if any(stated):
        return one
    if not both.fault:
        if not np.allclose(one.values, both.values, equal_nan=True):
            raise _Ambiguous("it takes one class's probability as well as both, and gives different values for them")
        return both
    if _may_want_the_first_class(one, probe):
        first, second = probe.classes.tolist()
        raise _Ambiguous(f"it looks for the class {first!r}, but would be given the probability of {second!r}")
    return one


def _is_linear(form: _Form, probe: Probe) -> bool:
    """Whether only each class's total probability matters to the function.

    Arithmetic on labels of 0 and 1 is like that, such as `10 * y * (1 - p) + (1 - y) * p`, and it
    runs on probabilities too. A function that ranks, thresholds or squares its predictions is
    written for probabilities.
    """
    answer = probe.worse[-1]
    averaged = np.empty_like(answer)
    for code in np.unique(probe.y):
        averaged[probe.y == code] = answer[probe.y == code].mean(0)
    try:
        value = probe.value(form.call, averaged)
    except Exception:
        return False
    return bool(np.isclose(value, form.values[-1], rtol=1e-9, atol=0))


def _may_want_the_first_class(form: _Form, probe: Probe) -> bool:
    """Whether the function mentions the first class, as `roc_auc_score(y == "fraud", p)` does.

    It does if renaming that class changes its value. The new names keep the classes' order.
    """
    assert probe.classes is not None
    first, second = probe.classes.tolist()
    if isinstance(first, str):
        return _changes_when_renamed(form, probe, np.array([f"\t{first}", second], object))
    if not _changes_when_renamed(form, probe, np.array([first - 2, second])):
        return False
    # Code for labels of 0 and 1 often uses both, and by custom takes the probability of 1.
    uses_second = _changes_when_renamed(form, probe, np.array([first, second + 2]))
    return not (second == 1 and uses_second)


def _changes_when_renamed(form: _Form, probe: Probe, renamed: Labels) -> bool:
    try:
        value = replace(probe, classes=renamed).value(form.call, probe.worse[-1])
    except Exception:
        return True
    return not np.isclose(value, form.values[-1], rtol=1e-9, atol=0)
