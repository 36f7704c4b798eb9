"""MIDN (Hou et al. 2020): the convolutional network that detects in-focus fiber edges."""

from functools import partial
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from .architecture import Architecture
from .point_head import PointPrediction
from .quantization_parameters import INTENSITY_QUANTIZATION

# Empirical initialization. With the paper's, the gate outputs zero for half of all seeds, which blocks all gradients.
INITIAL_GATE_BIAS, INITIAL_GATE_WEIGHT_SCALE = 1.0, 0.1
INITIAL_RESIDUAL_WEIGHT_SCALE = 0.01  # the output path starts as a negligible correction
INITIAL_EDGE_LOGIT = -4  # a prior probability of 2 %
INITIAL_PIXEL_MODULATION_STD = 0.3  # makes the point head distinguish the pixels of a cell from the first step


def _create_conv(input_channels: int, output_channels: int, kernel_size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(input_channels, output_channels, kernel_size, padding=kernel_size // 2)


def _build_relu_block(*layers: nn.Module, use_relu6: bool) -> nn.Sequential:
    """Follow each layer with a ReLU. ReLU6 keeps outliers from taking most of the 256 quantization levels."""
    activation_type = nn.ReLU6 if use_relu6 else nn.ReLU
    return nn.Sequential(*(module for layer in layers for module in (layer, activation_type(inplace=True))))


def fold_pixels(images: torch.Tensor, block_size: int) -> torch.Tensor:
    """Space-to-depth in one copy: (batch, slices, y, x) to channels-last (batch, slices * b * b, y / b, x / b)."""
    batch_size, slice_count, height, width = images.shape
    blocks = images.reshape(
        batch_size, slice_count, height // block_size, block_size, width // block_size, block_size
    ).permute(0, 2, 4, 1, 3, 5)
    return blocks.reshape(batch_size, height // block_size, width // block_size, -1).contiguous().permute(0, 3, 1, 2)


def unfold_pixels(feature_map: torch.Tensor, block_size: int) -> torch.Tensor:
    """Depth-to-space, the inverse of `fold_pixels`."""
    batch_size, _, height, width = feature_map.shape
    blocks = (
        feature_map.permute(0, 2, 3, 1)
        .reshape(batch_size, height, width, -1, block_size, block_size)
        .permute(0, 3, 1, 4, 2, 5)
    )
    return blocks.reshape(batch_size, -1, height * block_size, width * block_size)


def compute_sobel_magnitude(images: torch.Tensor) -> torch.Tensor:
    """Return the gradient magnitude of `images` (..., y, x) in intensity per pixel; zero on the border."""
    gradient_y, gradient_x = images[..., 2:, :] - images[..., :-2, :], images[..., 2:] - images[..., :-2]
    gradient_y = torch.add(gradient_y[..., 2:] + gradient_y[..., :-2], gradient_y[..., 1:-1], alpha=2)
    gradient_x = torch.add(gradient_x[..., 2:, :] + gradient_x[..., :-2, :], gradient_x[..., 1:-1, :], alpha=2)
    return functional.pad(gradient_y.square_().addcmul_(gradient_x, gradient_x).sqrt_().div_(8), (1, 1, 1, 1))


class PerSliceConv(nn.Module):
    """One 2D convolution with shared weights, applied independently to each slice of the window."""

    def __init__(self, slice_count: int, input_channels: int, output_channels: int) -> None:
        super().__init__()
        self.slice_count, self.filters = slice_count, _create_conv(input_channels, output_channels)

    def forward(self, feature_map: torch.Tensor) -> torch.Tensor:
        """Convolve `feature_map`. Input and output channels are grouped by slice."""
        by_slice = feature_map.permute(0, 2, 3, 1).unflatten(3, (self.slice_count, -1)).permute(0, 3, 1, 2, 4)
        filtered = self.filters(by_slice.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return filtered.unflatten(0, (-1, self.slice_count)).permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2)


class UpsampleAdd(nn.Module):
    """Upsamples by 2 with a sub-pixel convolution and adds the result to the skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spread = _create_conv(width, 4 * width, 1)

    def forward(self, skip: torch.Tensor, coarse: torch.Tensor) -> torch.Tensor:
        """Return `skip` plus the upsampled `coarse`. The channels of `spread` are ordered (row, column, feature)."""
        batch_size, width, rows, columns = coarse.shape
        subpixels = (
            self.spread(coarse).permute(0, 2, 3, 1).reshape(batch_size, rows, columns, 2, 2 * width).transpose(2, 3)
        )
        return skip + subpixels.reshape(batch_size, 2 * rows, 2 * columns, width).permute(0, 3, 1, 2)


class FeaturePath(nn.Module):
    """Conv1 to Conv14: an encoder-decoder with skip connections."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths = architecture.widths
        block_pixel_count = architecture.fold**2
        self.quantizable = architecture.quantizable
        build_block = partial(_build_relu_block, use_relu6=architecture.quantizable)
        if architecture.slice_width:
            stem = PerSliceConv(architecture.window_size, block_pixel_count, architecture.slice_width)
            first_block = build_block(
                stem,
                _create_conv(architecture.window_size * architecture.slice_width, widths[0], 1),
                _create_conv(widths[0], widths[0]),
            )
        else:
            first_block = build_block(
                _create_conv(architecture.window_size * block_pixel_count, widths[0]),
                _create_conv(widths[0], widths[0]),
            )
        middle_blocks = [
            build_block(_create_conv(finer_width, width), _create_conv(width, width))
            for finer_width, width in pairwise(widths[:-1])
        ]
        bottleneck = build_block(_create_conv(widths[-2], widths[-1]), _create_conv(widths[-1], widths[-2]))
        self.down = nn.ModuleList([first_block, *middle_blocks, bottleneck])
        decoder_widths, skip_multiplier = widths[-2::-1], 1 if architecture.quantizable else 2
        self.enlarge = nn.ModuleList(
            UpsampleAdd(width) if architecture.quantizable else nn.ConvTranspose2d(width, width, 4, 2, 1)
            for width in decoder_widths
        )
        self.up = nn.ModuleList(
            build_block(
                _create_conv(skip_multiplier * level_width, level_width), _create_conv(level_width, finer_width)
            )
            for level_width, finer_width in pairwise(decoder_widths)
        )
        self.up.append(build_block(_create_conv(skip_multiplier * widths[0], widths[0])))
        self.head = _create_conv(widths[0], architecture.group_size * block_pixel_count, 1)

    def forward(self, feature_map: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Map folded slices to folded logits (before Conv14's ReLU), and the first and the last hidden layer."""
        stem, stem_activation, *mixing_layers = self.down[0].children()
        feature_map = stem_output = stem_activation(stem(feature_map))
        for layer in mixing_layers:
            feature_map = layer(feature_map)
        skips = [feature_map]
        for block in list(self.down)[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        feature_map = skips.pop()
        for upsample, block, skip in zip(self.enlarge, self.up, skips[::-1], strict=True):
            feature_map = block(
                upsample(skip, feature_map) if self.quantizable else torch.cat([skip, upsample(feature_map)], dim=1)
            )
        return self.head(feature_map), stem_output, feature_map


class PointHead(nn.Module):
    """The parameters of `point_head.predict_points`. `projection` has one block of units per slice of the group."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, pixel_count = architecture.point_width, architecture.fold**2
        self.projection = nn.Linear(architecture.widths[0], architecture.group_size * width)
        self.pixel_gain = nn.Parameter(1 + INITIAL_PIXEL_MODULATION_STD * torch.randn(pixel_count * width))
        self.pixel_bias = nn.Parameter(INITIAL_PIXEL_MODULATION_STD * torch.randn(pixel_count * width))
        self.hidden_1, self.hidden_2 = nn.Linear(width, width), nn.Linear(width, width)
        self.output = nn.Linear(width, len(PointPrediction._fields))


class Midn(nn.Module):
    """The feature path, gated by the activation path, then the output path."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        logit_channels = architecture.group_size * architecture.fold**2
        gate_width = architecture.gate_width
        first_output_width, second_output_width = architecture.output_widths
        fusion = _create_conv(gate_width, logit_channels, 1)
        output_conv = _create_conv(second_output_width, logit_channels, 1)
        self.features = FeaturePath(architecture)
        build_block = partial(_build_relu_block, use_relu6=architecture.quantizable)
        gate_input_conv = (
            _create_conv(architecture.window_size * architecture.slice_width, gate_width, 1)
            if architecture.quantizable
            else _create_conv(logit_channels, gate_width)
        )
        self.activation = build_block(
            gate_input_conv, _create_conv(gate_width, gate_width, architecture.side_kernel), fusion
        )
        output_input_conv = _create_conv(logit_channels, first_output_width, 1 if architecture.quantizable else 3)
        self.output = build_block(
            output_input_conv, _create_conv(first_output_width, second_output_width, architecture.side_kernel)
        ).append(output_conv)
        if architecture.point_width:
            self.point_head = PointHead(architecture)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.constant_(layer.bias, INITIAL_GATE_BIAS if layer is fusion else 0.0)
        with torch.no_grad():
            fusion.weight *= INITIAL_GATE_WEIGHT_SCALE
            if architecture.shortcut:
                output_conv.weight *= INITIAL_RESIDUAL_WEIGHT_SCALE
                self.features.head.get_parameter("bias").fill_(INITIAL_EDGE_LOGIT)

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        """Map slices (batch, window, y, x) to the logits of the middle ones (batch, group, y, x)."""
        return unfold_pixels(self.predict_folded(window)[0], self.architecture.fold)

    def predict_folded(self, window: torch.Tensor, *, all_paths: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
        """Return folded logits from all three paths, or from the feature path alone, and the embedding."""
        architecture = self.architecture
        feature_map = fold_pixels(
            window.clamp(*INTENSITY_QUANTIZATION.value_range) if architecture.quantizable else window, architecture.fold
        )
        if not all_paths:
            logits, _, embedding = self.features(feature_map)
            return logits, embedding
        if architecture.quantizable:
            return self.run_all_paths(feature_map)
        gradient = compute_sobel_magnitude(
            window[:, architecture.context_size : architecture.context_size + architecture.group_size]
        )
        return self.run_all_paths(feature_map, fold_pixels(gradient, architecture.fold))

    def run_all_paths(
        self, feature_map: torch.Tensor, gradient: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Map folded slices to folded logits and the embedding, which is the feature path's last hidden layer.

        If `gradient` is None, the gate uses the first convolution's output.
        """
        features, stem_output, embedding = self.features(feature_map)
        gate = self.activation(stem_output if gradient is None else gradient)
        if self.architecture.shortcut:
            return self.output(torch.sigmoid(features) * gate) + features, embedding
        return self.output(features.relu() * gate), embedding
