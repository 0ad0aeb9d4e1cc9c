"""Tiny checkpoints with random weights, for the real tabpfn and tabicl packages."""

import json

V2_SMALL = {"emsize": 16, "nlayers": 1, "nhead": 2, "num_buckets": 50}
V2_FULL = {"emsize": 192, "nlayers": 12, "nhead": 6, "num_buckets": 5000}
"""The size of the published TabPFN v2: about 7 million weights in the classifier."""


def _randomise(network, scale=0.1):
    """Both packages start some layers at zero, which would give every context the same answer."""
    import torch

    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data += scale * torch.randn(parameter.shape, generator=generator)
    return {name: value.contiguous().clone() for name, value in network.state_dict().items()}


def write_tabpfn(path, regression=False):
    from safetensors.torch import save_file
    from tabpfn.architectures import ARCHITECTURES

    config = {
        "max_num_classes": 0 if regression else 10,
        "num_buckets": 50,
        "embed_dim": 16,
        "nlayers": 1,
        "icl_num_heads": 2,
        "decoder_head_dim": 16,
        "decoder_num_heads": 2,
        "dist_embed_num_blocks": 1,
        "dist_embed_num_heads": 2,
        "dist_embed_num_inducing_points": 4,
        "feat_agg_num_blocks": 1,
        "feat_agg_num_cls_tokens": 2,
        "feat_agg_num_heads": 2,
    }
    inference = {
        "N_ESTIMATORS": 1,
        "PREPROCESS_TRANSFORMS": [{"name": "none", "categorical_name": "ordinal_shuffled"}],
    }
    architecture = ARCHITECTURES["tabpfn_v3"]
    network = architecture.get_architecture(architecture.parse_config(config)[0])
    metadata = {"architecture_name": "tabpfn_v3", "config": config, "inference_config": inference}
    save_file(
        _randomise(network),
        path,
        {name: json.dumps(value) for name, value in metadata.items()},
    )
    return path


def write_tabpfn_v2(path, regression=False, size=V2_SMALL):
    """The default architecture. Like the published file, it leaves the ensemble to the package."""
    import torch
    from tabpfn.architectures import ARCHITECTURES

    config = {**size, "max_num_classes": 0 if regression else 10}
    architecture = ARCHITECTURES["tabpfn_v2"]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = architecture.get_architecture(architecture.parse_config(config)[0])
    weights = _randomise(network, scale=1.6 / size["emsize"])
    if regression:
        weights["criterion.borders"] = torch.linspace(-5, 5, size["num_buckets"] + 1)
        weights["criterion.losses_per_bucket"] = torch.zeros(size["num_buckets"])
    torch.save({"config": config, "state_dict": weights}, path)
    return path


def write_tabicl(path, regression=False):
    import torch
    from tabicl._model.tabicl import TabICL

    config = {
        "max_classes": 0 if regression else 10,
        "num_quantiles": 99,
        "embed_dim": 16,
        "col_num_inds": 4,
    }
    config |= {f"{part}_num_blocks": 1 for part in ("col", "row", "icl")}
    config |= {f"{part}_nhead": 2 for part in ("col", "row", "icl")}
    torch.save({"config": config, "state_dict": _randomise(TabICL(**config))}, path)
    return path


WRITERS = {
    "tabpfn": (write_tabpfn, "safetensors"),
    "tabpfn-v2": (write_tabpfn_v2, "v2.ckpt"),
    "tabicl": (write_tabicl, "ckpt"),
}
"""For each model, the function that writes its checkpoint, and the file's ending."""
