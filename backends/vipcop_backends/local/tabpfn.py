"""`tabpfn`: TabPFN on this machine, through Prior Labs' own package."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vipcop_backends.local.batching import Lane
from vipcop_backends.local.checkpoint import CheckpointBackend, Weights
from vipcop_backends.local.estimator import is_out_of_memory
from vipcop_remote.backend import Card, Limits, Request
from vipcop_remote.core.context import Floats, Task
from vipcop_remote.errors import InputError, TooLarge, whole_number

VERSIONS = ("v2", "v2.5", "v2.6", "v3", "v3.5", "v3.5-fast")
LICENCES = dict.fromkeys(VERSIONS, "non-commercial") | {"v2": "Apache 2.0 plus attribution"}
BATCH = 16
BYTES_A_CELL = 8000  # a first guess, of about ten float32 embeddings; running out of memory corrects it


class TabPFN(CheckpointBackend):
    """Runs on every CUDA device, or on MPS, where present.

    Args:
        version: Which published weights. v2 is the default because it alone needs no login.
        model_path: A checkpoint file, in place of a version.
        batch: The most contexts to fuse into one pass. By default 16 on CUDA, as far as memory allows, and else 1.
        options: Passed to `TabPFNClassifier` or `TabPFNRegressor`, such as `n_estimators` or `device`.
    """

    package, extra = "tabpfn", "local"

    def __init__(
        self,
        *,
        version: str | None = None,
        model_path: str | Path | None = None,
        batch: int | None = None,
        **options: Any,
    ) -> None:
        if batch is not None:
            whole_number("batch", batch)
        self._batch = batch
        if version not in (None, *VERSIONS):
            raise InputError(f"Unknown TabPFN version {version!r}. Choose from {', '.join(VERSIONS)}.")
        super().__init__(f"TabPFN {version or 'v2'}", version, model_path, options)

    def load(self, task: Task) -> Weights:
        os.environ["TABPFN_NO_BROWSER"] = "1"  # gated versions would otherwise open a login page
        from tabpfn import TabPFNClassifier, TabPFNRegressor
        from tabpfn.base import ModelSpecs, initialize_tabpfn_model
        from tabpfn.constants import ModelVersion
        from tabpfn.errors import TabPFNLicenseError
        from tabpfn.utils import infer_devices

        kind, which = (TabPFNClassifier, "classifier") if task == "classification" else (TabPFNRegressor, "regressor")
        self.check_options(kind)
        path = self.path or Path(kind.create_default_for_version(ModelVersion(self.version or "v2")).model_path)
        try:
            models, configs, distribution, inference = initialize_tabpfn_model(path, which)
        except TabPFNLicenseError as error:
            raise PermissionError("accept this version's licence with Prior Labs, and set TABPFN_TOKEN") from error
        classes = inference.MAX_NUMBER_OF_CLASSES if task == "classification" else None
        limits = Limits(inference.MAX_NUMBER_OF_SAMPLES, inference.MAX_NUMBER_OF_FEATURES, classes)
        version = None if self.path else self.version or "v2"
        estimators = self.options.get("n_estimators", inference.N_ESTIMATORS)
        specs, devices = (
            ModelSpecs(models[0], configs[0], inference, distribution),
            infer_devices(self.options.get("device", "auto")),
        )
        return Weights(
            {str(device): (kind, copy.deepcopy(specs) if at else specs) for at, device in enumerate(devices)},
            path,
            Card(version, estimators if isinstance(estimators, int) else None, version and LICENCES[version]),
            Limits(classes=classes) if self.options.get("ignore_pretraining_limits") else limits,
        )

    def estimator(self, loaded: Any, device: str, request: Request) -> Any:
        kind, specs = loaded
        # The context has been held to `limits` already. The package would also refuse over 1,000 rows on a CPU.
        options = {**self.options, "ignore_pretraining_limits": True, "device": device}
        return kind(model_path=specs, categorical_features_indices=list(request.categorical) or None, **options)

    def lane(self, loaded: Any, device: str) -> Lane:
        import torch

        lane, on_cuda = super().lane(loaded, device), device.startswith("cuda")
        lane.most_requests = self._batch or (BATCH if on_cuda else 1)
        if on_cuda:
            lane.most_cells = torch.cuda.mem_get_info(device)[0] / BYTES_A_CELL
        return lane

    def fused(self, model: Any, requests: Sequence[Request]) -> Sequence[Floats]:
        """Options that the package cannot fuse make it raise, and the requests are then answered one by one."""
        predict = model.predict_batched if requests[0].task == "regression" else model.predict_proba_batched
        try:
            return list(predict(*([getattr(each, part) for each in requests] for part in ("x", "y", "queries"))))
        except Exception as error:
            if is_out_of_memory(error):
                raise TooLarge("The batch does not fit the device's memory.") from error
            raise
