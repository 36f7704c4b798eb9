"""Batch normalization that exists only during pretraining."""

from torch import nn

from ..network.midn import Midn

MOMENTUM = 0.01  # the running statistics average about 100 batches


def add_batch_norms(network: Midn) -> None:
    """Insert batch normalization into the feature path for training; without it the deepest level's ReLUs die."""
    for block in (*network.features.down, *network.features.up):
        for name, layer in list(block.named_children()):
            if isinstance(layer, nn.Conv2d):
                batch_norm = nn.BatchNorm2d(layer.out_channels, momentum=MOMENTUM, device=layer.weight.device)
                block.add_module(name, nn.Sequential(layer, batch_norm))


def fold_batch_norms(network: Midn) -> None:
    """Fuse the layers from `add_batch_norms` into their convolutions, preserving the outputs."""
    for block in (*network.eval().features.down, *network.features.up):
        for name, layer in list(block.named_children()):
            if isinstance(layer, nn.Sequential):
                block.add_module(name, nn.utils.fuse_conv_bn_eval(*layer))
