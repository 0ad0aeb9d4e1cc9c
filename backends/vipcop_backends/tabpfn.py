"""`tabpfn`: TabPFN on this machine, through Prior Labs' own package."""

import os
from pathlib import Path
from typing import Any

from vipcop_backends.checkpoint import CheckpointBackend, Weights
from vipcop_remote.backend import Card, Limits, Request
from vipcop_remote.context import Task
from vipcop_remote.errors import InputError

VERSIONS = ("v2", "v2.5", "v2.6", "v3", "v3.5", "v3.5-fast")
LICENCES = dict.fromkeys(VERSIONS, "non-commercial") | {"v2": "Apache 2.0 plus attribution"}


class TabPFN(CheckpointBackend):
    """Runs on CUDA or MPS where present.

    Args:
        version: Which published weights. v2 is the default because it alone needs no login.
        model_path: A checkpoint file, in place of a version.
        options: Passed to `TabPFNClassifier` or `TabPFNRegressor`, such as `n_estimators` or `device`.
    """

    package, extra = "tabpfn", "local"

    def __init__(self, *, version: str | None = None, model_path: str | Path | None = None, **options: Any) -> None:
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
        return Weights(
            (kind, ModelSpecs(models[0], configs[0], inference, distribution)),
            path,
            infer_devices(self.options.get("device", "auto"))[0].type,
            Card(version, estimators if isinstance(estimators, int) else None, version and LICENCES[version]),
            Limits(classes=classes) if self.options.get("ignore_pretraining_limits") else limits,
        )

    def estimator(self, weights: Weights, request: Request) -> Any:
        kind, specs = weights.loaded
        # The context has been held to `limits` already. The package would also refuse over 1,000 rows on a CPU.
        options = {**self.options, "ignore_pretraining_limits": True}
        return kind(model_path=specs, categorical_features_indices=list(request.categorical) or None, **options)
