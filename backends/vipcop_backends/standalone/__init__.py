"""Our backends as models that run without this package, for `Result.export`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from vipcop_backends.local.builtin import THREADED_ROWS
from vipcop_backends.standalone.estimators import Flattener
from vipcop_backends.standalone.models import (
    Constructed,
    FittedRidge,
    Imported,
    RebuiltEstimator,
    Secret,
)
from vipcop_remote.backend import Backend, Request
from vipcop_remote.core.credentials import lacks_query
from vipcop_remote.core.standalone import Standalone
from vipcop_remote.errors import InputError, redacted

_CLOUD_URL = "TABPFN_CLIENT_API_URL"


def describe(kind: type, backend: Backend, contexts: Sequence[Request]) -> Standalone:
    """The model of this backend, for each of these contexts. A local backend must be open.

    `kind` is its class before it was opened.

    Raises:
        InputError: It cannot run without this package. The message is the reason, as a clause.
    """
    # By name, since importing a backend may import its heavy package. A user's subclass may
    # predict differently, and so is not found.
    describer = _DESCRIBERS.get(kind.__name__) if kind.__module__.startswith("vipcop_backends.") else None
    if describer is None:
        raise InputError(
            f"only this package can call {backend.name}. The models that can be exported are "
            "builtin, tabpfn, tabicl, priorlabs, a TabPFN server's URL and scikit-learn estimators"
        )
    return describer(backend, contexts)


def _builtin(backend: Any, contexts: Sequence[Request]) -> Standalone:
    threads = 1 if len(contexts[0].x) < THREADED_ROWS else None
    return Standalone([FittedRidge(backend.fitted(context), threads) for context in contexts])


def _estimator(backend: Any, contexts: Sequence[Request]) -> Standalone:
    flattener = Flattener()
    template, impute = backend.template
    estimator = flattener.estimator(template)
    model = RebuiltEstimator(
        estimator,
        _is_classification(contexts),
        impute=impute,
        takes_categories=estimator.options.get("categorical_features_indices", ()) is None,
    )
    notes = _notes_on_secrets(flattener)
    if backend.host:
        notes.append(_sends_to(backend))
    return Standalone([model] * len(contexts), sorted(flattener.packages), notes)


def _tabpfn(backend: Any, contexts: Sequence[Request]) -> Standalone:
    # The package looks for a bare file name in its cache, and downloads it if it is a published one.
    weights = str(backend.path) if backend.path else backend.checkpoint.name
    own = {"model_path": weights, "ignore_pretraining_limits": True}
    return _local(backend, contexts, "TabPFN", own, takes_categories=True)


def _tabicl(backend: Any, contexts: Sequence[Request]) -> Standalone:
    own = {"model_path": str(backend.path)} if backend.path else {"checkpoint_version": backend.checkpoint.name}
    return _local(backend, contexts, "TabICL", own, takes_categories=False)


def _local(
    backend: Any,
    contexts: Sequence[Request],
    family: str,
    own_options: dict[str, Any],
    takes_categories: bool,
) -> Standalone:
    """The device is left out, since it is this machine's."""
    flattener = Flattener()
    given = flattener.options({name: value for name, value in backend.options.items() if name != "device"})
    estimator = Constructed(_class(backend.package, family, contexts), given | own_options)
    model = RebuiltEstimator(estimator, _is_classification(contexts), takes_categories=takes_categories)
    note = f"It downloads the weights {backend.checkpoint.name} on first use."
    if backend.path:
        note = (
            f"It needs the checkpoint {backend.path.name}, which is not in this folder. If the file "
            'is elsewhere on your machine, change "model_path" in model.json.'
        )
    licence = [f"The weights' licence: {backend.card.licence}."] if backend.card.licence else []
    packages = sorted({backend.package, *flattener.packages})
    return Standalone([model] * len(contexts), packages, [note, *licence])


def _priorlabs(backend: Any, contexts: Sequence[Request]) -> Standalone:
    recipe = _plain_recipe(backend)
    if not recipe["version"]:
        raise InputError(f"the version of {backend.name} is not known. Name it with version=")
    options = {**recipe["config"], "model_path": f"{recipe['version']}_default"}
    url = recipe.get("url") or os.environ.get(_CLOUD_URL)
    environment = {_CLOUD_URL: redacted(url)} if url else {}
    notes = ["Set TABPFN_TOKEN to your own token. The vendor's client keeps its uploads in that account."]
    return _hosted(backend, contexts, "tabpfn_client", options, notes, environment)


def _endpoint(backend: Any, contexts: Sequence[Request]) -> Standalone:
    recipe = _plain_recipe(backend)
    if recipe["protocol"] != "tabpfn":
        raise InputError(f"the vendor's client does not speak the protocol of {backend.name}")
    url = recipe["backend"]
    notes = ["If the server wants a token, set it in MODEL_TOKEN."]
    if lacks_query(url):
        url = Secret("MODEL_URL")
        notes.append("Set MODEL_URL to the server's whole address. It was left out, as it may hold a key.")
    options = {
        **recipe.get("config", {}),
        "endpoint_url": url,
        "api_key": Secret("MODEL_TOKEN", is_required=False),
        "model_version": recipe.get("version"),
        "payload_format": recipe.get("payload", "json"),
    }
    return _hosted(backend, contexts, "tabpfn_client.hosted", options, notes, {})


def _hosted(
    backend: Backend,
    contexts: Sequence[Request],
    module: str,
    options: dict[str, Any],
    notes: list[str],
    environment: dict[str, str],
) -> Standalone:
    estimator = Constructed(_class(module, "TabPFN", contexts), options)
    is_classifier = _is_classification(contexts)
    model = RebuiltEstimator(estimator, is_classifier, takes_categories=True, environment=environment)
    return Standalone([model] * len(contexts), ["tabpfn-client"], [_sends_to(backend), *notes])


def _plain_recipe(backend: Backend) -> dict[str, Any]:
    recipe = backend.recipe
    if recipe is None or recipe.get("headers"):
        raise InputError(f"the settings or headers of {backend.name} may hold a key")
    if recipe.get("transport"):
        raise InputError(f"{backend.name} is reached through your own transport")
    flattener = Flattener()
    flattener.options(recipe.get("config", {}))
    if flattener.variables:
        raise InputError(f"the config of {backend.name} may hold a key")
    return recipe


def _is_classification(contexts: Sequence[Request]) -> bool:
    return contexts[0].task == "classification"


def _class(module: str, family: str, contexts: Sequence[Request]) -> Imported:
    return Imported(module, family + ("Classifier" if _is_classification(contexts) else "Regressor"))


def _sends_to(backend: Backend) -> str:
    return (
        f"It sends the context and your rows to {backend.host}, as numbers without names. Each "
        "batch may be billed, and the script has no budget."
    )


def _notes_on_secrets(flattener: Flattener) -> list[str]:
    return [
        f"Set {variable} to the model's option {option}, which was left out as it may be a key."
        for variable, option in flattener.variables.items()
    ]


_DESCRIBERS: dict[str, Callable[[Any, Sequence[Request]], Standalone]] = {
    "Builtin": _builtin,
    "Estimator": _estimator,
    "TabPFN": _tabpfn,
    "TabICL": _tabicl,
    "PriorLabs": _priorlabs,
    "Endpoint": _endpoint,
}
