"""`tabpfn`: TabPFN on this machine, through Prior Labs' own package."""

import copy
import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from vipcop_backends.local.batching import Device
from vipcop_backends.local.checkpoint import CheckpointBackend, Weights, cache_bytes, count_weights
from vipcop_remote.backend import Card, Limits, Request
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.errors import InputError, whole_number

VERSIONS = ("v2", "v2.5", "v2.6", "v3", "v3.5", "v3.5-fast")
LICENCES = dict.fromkeys(VERSIONS, "non-commercial") | {"v2": "Apache 2.0 plus attribution"}
CUDA_BATCH = 16  # contexts in one pass, as far as memory allows
BYTES_PER_CELL = 8000  # a guess, of about ten float32 embeddings; running out of memory corrects it
LARGE_NETWORK = 10**6  # weights; on a CPU, TabPFN v2 is a quarter faster if it works in chunks


class TabPFN(CheckpointBackend):
    """TabPFN, on every CUDA device or on MPS if there is one.

    Args:
        version: Which published weights. v2 is the default because it alone needs no login.
        model_path: A checkpoint file, in place of a version.
        batch: The most contexts in one pass. By default 16 on CUDA, and otherwise 1.
        drafts: Whether a search's rounds use one ensemble member, and on a CPU fewer queries.
            By default, they do on a CPU.
        options: Passed to `TabPFNClassifier` or `TabPFNRegressor`, such as `n_estimators`.

    Raises:
        InputError: The `local` extra or the file is missing, or the version is unknown.

    Example:
        >>> TabPFN(n_estimators=2).name  # nothing is loaded yet
        'TabPFN v2'
    """

    package = "tabpfn"
    extra = "local"

    def __init__(
        self,
        *,
        version: str | None = None,
        model_path: str | Path | None = None,
        batch: int | None = None,
        drafts: bool | None = None,
        **options: Any,
    ) -> None:
        if batch is not None:
            whole_number("batch", batch)
        self._batch = batch
        if version not in (None, *VERSIONS):
            known = ", ".join(VERSIONS)
            raise InputError(f"Unknown TabPFN version {version!r}. Choose from {known}.")
        super().__init__(f"TabPFN {version or 'v2'}", version, model_path, drafts, options)

    def load(self, task: Task) -> Weights:
        os.environ["TABPFN_NO_BROWSER"] = "1"  # gated versions would otherwise open a login page
        from tabpfn import TabPFNClassifier, TabPFNRegressor
        from tabpfn.base import ModelSpecs, initialize_tabpfn_model
        from tabpfn.constants import ModelVersion
        from tabpfn.errors import TabPFNLicenseError
        from tabpfn.preprocessing.ensemble import DEFAULT_N_ESTIMATORS
        from tabpfn.utils import infer_devices

        is_classification = task == "classification"
        estimator_class = TabPFNClassifier if is_classification else TabPFNRegressor
        self.check_options(estimator_class)
        path = self.path
        version = None
        if path is None:
            version = self.version or "v2"
            published = estimator_class.create_default_for_version(ModelVersion(version))
            path = Path(published.model_path)
        kind = "classifier" if is_classification else "regressor"
        try:
            models, configs, distribution, inference = initialize_tabpfn_model(path, kind)
        except TabPFNLicenseError as error:
            advice = "accept this version's licence with Prior Labs, and set TABPFN_TOKEN"
            raise PermissionError(advice) from error

        specs = ModelSpecs(models[0], configs[0], inference, distribution)
        first_device, *other_devices = infer_devices(self.options.get("device", "auto"))
        on_device = {str(first_device): (estimator_class, specs)}
        for device in other_devices:
            on_device[str(device)] = (estimator_class, copy.deepcopy(specs))
        for _, each in on_device.values():
            # A batch clones its estimator, which would otherwise copy the network.
            each.__sklearn_clone__ = partial(copy.copy, each)

        n_estimators = self.options.get("n_estimators", "auto")
        if n_estimators == "auto":
            n_estimators = self._inference_options().get("N_ESTIMATORS", inference.N_ESTIMATORS)
        members = DEFAULT_N_ESTIMATORS if n_estimators == "auto" else n_estimators
        whole_number("n_estimators", members)
        card = Card(version, members, LICENCES[version] if version else None)

        classes = inference.MAX_NUMBER_OF_CLASSES if is_classification else None
        limits = Limits(inference.MAX_NUMBER_OF_SAMPLES, inference.MAX_NUMBER_OF_FEATURES, classes)
        if self.options.get("ignore_pretraining_limits"):
            limits = Limits(classes=classes)
        return Weights(on_device, path, card, count_weights(specs.model), members, limits)

    def estimator(self, weights: Weights, device: str, request: Request) -> Any:
        estimator_class, specs = weights.on_device[device]
        options: dict[str, Any] = {}
        if device == "cpu" and weights.count >= LARGE_NETWORK:
            options["memory_saving_mode"] = True
        if cache_bytes(weights, request):
            # By default the package would round the cache to 8 bits, and so change the answers.
            options |= {"fit_mode": "fit_with_cache", "kv_cache_precision": "auto"}
        options |= self.options
        if request.is_draft:
            options |= self._one_member()
        # The context is within `limits` already. The package would also refuse more than 1,000
        # rows on a CPU.
        options |= {"ignore_pretraining_limits": True, "device": device}
        indices = list(request.categorical) or None
        return estimator_class(model_path=specs, categorical_features_indices=indices, **options)

    def make_device(self, weights: Weights, device: str) -> Device:
        import torch

        made = super().make_device(weights, device)
        _, specs = weights.on_device[device]
        made.saves_passes = partial(_saves_passes, specs.model, weights.members)
        if device.startswith("cuda"):
            free_bytes, _ = torch.cuda.mem_get_info(device)
            made.max_cells = free_bytes / BYTES_PER_CELL
            made.max_requests = self._batch or CUDA_BATCH
        else:
            made.max_requests = self._batch or 1
        return made

    def predict_batch(self, model: Any, requests: Sequence[Request]) -> Sequence[Floats]:
        """With some options the package raises, and the batcher then sends requests one by one."""
        is_regression = requests[0].task == "regression"
        predict = model.predict_batched if is_regression else model.predict_proba_batched
        contexts = [request.x for request in requests]
        labels = [request.y for request in requests]
        queries = [request.queries for request in requests]
        return list(predict(contexts, labels, queries))

    def _inference_options(self) -> dict[str, Any]:
        """The entries of the user's `inference_config`, which is a dict or a dataclass."""
        config = self.options.get("inference_config") or {}
        return config if isinstance(config, dict) else vars(config)

    def _one_member(self) -> dict[str, Any]:
        """The options of a draft. The package refuses a size that is given in both its places."""
        entries = self._inference_options()
        if entries.get("N_ESTIMATORS", "auto") == "auto":
            return {"n_estimators": 1}
        return {"inference_config": entries | {"N_ESTIMATORS": 1}}


def _saves_passes(network: Any, members: int, request: Request, count: int) -> bool:
    """Whether `count` contexts take fewer forward passes in a batch than one by one.

    A batch takes a pass for each ensemble member. So does a single context in v2, but from v3 on
    its members share passes, as far as the network's budget goes.
    """
    if request.is_draft:
        members = 1
    budget = network.estimator_batch_budget
    rows = len(request.x) + len(request.queries)
    members_in_a_pass = min(budget.rows // rows, budget.cells // (rows * request.shape.columns))
    passes_alone = math.ceil(members / max(1, members_in_a_pass))
    return count * passes_alone > members
