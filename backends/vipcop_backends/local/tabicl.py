"""`tabicl`: TabICL on this machine, through its own package."""

from pathlib import Path
from typing import Any

import numpy as np

from vipcop_backends.local.checkpoint import CheckpointBackend, Weights
from vipcop_remote.backend import Card, Request
from vipcop_remote.core.context import Task


class TabICL(CheckpointBackend):
    """TabICL, on a GPU if there is one.

    Args:
        version: The file name of a published checkpoint. By default, the package's own choice.
        model_path: A checkpoint file, in place of a version.
        options: Passed to `TabICLClassifier` or `TabICLRegressor`, such as `n_estimators`.

    Raises:
        InputError: The `tabicl` extra or the file is missing.

    Example:
        >>> TabICL(n_estimators=2).name  # nothing is loaded yet
        'TabICL'
    """

    package = "tabicl"
    extra = "tabicl"

    def __init__(
        self,
        *,
        version: str | None = None,
        model_path: str | Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(f"TabICL {version or ''}".strip(), version, model_path, options)

    def load(self, task: Task) -> Weights:
        from huggingface_hub import hf_hub_download
        from tabicl import TabICLClassifier, TabICLRegressor

        estimator_class = TabICLClassifier if task == "classification" else TabICLRegressor
        self.check_options(estimator_class)
        path = self.path
        if path is None:  # left to download for itself, the package would print to standard output
            file_name = self.version or estimator_class().checkpoint_version
            path = Path(hf_hub_download("jingang/TabICL", file_name))
        template = estimator_class(**{**self.options, "model_path": path})
        template.fit(np.eye(4), np.arange(4) % 2)  # the package loads its weights in `fit`
        card = Card(None if self.path else path.name, template.n_estimators)
        return Weights({str(template.device_): template}, path, card)

    def estimator(self, template: Any, device: str, request: Request) -> Any:
        # `fit` would read the checkpoint every time. The package's own fine-tuning shares a
        # network in the same way as this.
        model = type(template)(**template.get_params())
        model.model_ = template.model_
        model.model_config_ = template.model_config_
        model.model_path_ = template.model_path_
        model._load_model = lambda: None
        return model
