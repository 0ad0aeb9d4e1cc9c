"""`tabicl`: TabICL on this machine, through its own package."""

from pathlib import Path
from typing import Any

import numpy as np

from vipcop_backends.local.checkpoint import CheckpointBackend, Weights, cache_bytes, count_weights
from vipcop_remote.backend import Card, Request
from vipcop_remote.core.context import Task
from vipcop_remote.errors import InputError

REPOSITORY = "jingang/TabICL"


class TabICL(CheckpointBackend):
    """TabICL, on a GPU if there is one.

    Args:
        version: The file name of a published checkpoint. By default, the package's own choice.
            The package's name for it, `checkpoint_version`, works too.
        model_path: A checkpoint file, in place of a version.
        drafts: Whether a search's rounds use one ensemble member, and on a CPU fewer queries.
            By default, they do on a CPU.
        options: Passed to `TabICLClassifier` or `TabICLRegressor`, such as `n_estimators`.
            With `allow_auto_download=False`, only a checkpoint that is in the cache is used.

    Raises:
        InputError: The `tabicl` extra or the file is missing, or two versions are given.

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
        drafts: bool | None = None,
        **options: Any,
    ) -> None:
        same_option = options.pop("checkpoint_version", None)
        if version and same_option and version != same_option:
            raise InputError("Give either a version or a checkpoint_version, not both.")
        if not model_path:  # as in the package, a file counts before a checkpoint_version
            version = version or same_option
        super().__init__(f"TabICL {version or ''}".strip(), version, model_path, drafts, options)

    def load(self, task: Task) -> Weights:
        from tabicl import TabICLClassifier, TabICLRegressor

        estimator_class = TabICLClassifier if task == "classification" else TabICLRegressor
        self.check_options(estimator_class)
        path = self.path
        if path is None:  # left to download for itself, the package would print to standard output
            file_name = self.version or estimator_class().checkpoint_version
            path = _published(file_name, self.options.get("allow_auto_download", True))
        template = estimator_class(**{**self.options, "model_path": path})
        template.fit(np.eye(4), np.arange(4) % 2)  # the package loads its weights in `fit`
        card = Card(None if self.path else path.name, template.n_estimators)
        on_device = {str(template.device_): template}
        count = count_weights(template.model_)
        return Weights(on_device, path, card, count, template.n_estimators)

    def estimator(self, weights: Weights, device: str, request: Request) -> Any:
        template = weights.on_device[device]
        options = template.get_params()
        if request.is_draft:
            options["n_estimators"] = 1
        # The package has no cache for more classes than its network takes.
        is_native = request.task == "regression" or request.y.max() < template.model_.max_classes
        if cache_bytes(weights, request) and is_native:
            options["kv_cache"] = self.options.get("kv_cache", True)
        # `fit` would read the checkpoint every time. The package's own fine-tuning shares a
        # network in the same way as this.
        model = type(template)(**options)
        model.model_ = template.model_
        model.model_config_ = template.model_config_
        model.model_path_ = template.model_path_
        model._load_model = lambda: None
        return model


def _published(file_name: str, may_download: bool) -> Path:
    """A published checkpoint. As in the package, a cached one is used without asking the hub."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(REPOSITORY, file_name, local_files_only=True))
    except LocalEntryNotFoundError:
        if not may_download:
            raise FileNotFoundError("they are not cached, and allow_auto_download is off") from None
    return Path(hf_hub_download(REPOSITORY, file_name))
