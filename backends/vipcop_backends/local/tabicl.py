"""`tabicl`: TabICL on this machine, through its own package."""

from pathlib import Path
from typing import Any

import numpy as np

from vipcop_backends.local.checkpoint import CheckpointBackend, Weights
from vipcop_remote.backend import Card, Request
from vipcop_remote.core.context import Task


class TabICL(CheckpointBackend):
    """Runs on a GPU where present.

    Args:
        version: The file name of a published checkpoint. By default, the package's own choice.
        model_path: A checkpoint file, in place of a version.
        options: Passed to `TabICLClassifier` or `TabICLRegressor`, such as `n_estimators` or `device`.
    """

    package, extra = "tabicl", "tabicl"

    def __init__(self, *, version: str | None = None, model_path: str | Path | None = None, **options: Any) -> None:
        super().__init__(f"TabICL {version or ''}".strip(), version, model_path, options)

    def load(self, task: Task) -> Weights:
        from huggingface_hub import hf_hub_download
        from tabicl import TabICLClassifier, TabICLRegressor

        kind = TabICLClassifier if task == "classification" else TabICLRegressor
        self.check_options(kind)
        # Left to download for itself, the package would print to standard output.
        path = self.path or Path(hf_hub_download("jingang/TabICL", self.version or kind().checkpoint_version))
        first = kind(**{**self.options, "model_path": path}).fit(np.eye(4), np.arange(4) % 2)
        return Weights({str(first.device_): first}, path, Card(None if self.path else path.name, first.n_estimators))

    def estimator(self, first: Any, device: str, request: Request) -> Any:
        model = type(first)(**first.get_params())
        # `fit` reads the checkpoint every time. The package's own fine-tuning shares a network in this way.
        model.model_, model.model_config_, model.model_path_ = first.model_, first.model_config_, first.model_path_
        model._load_model = lambda: None
        return model
