"""Random cameras and focus stacking, applied to batches of crops without synchronizing with the host."""

import math
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import torch
from torch.nn import functional

DUST_COUNT, MARK_COUNT = 4, 2


class CameraProfile(IntEnum):
    """A distribution of cameras."""

    ORDINARY = 0
    SATURATED = 1
    NOISY = 2
    PHOTON_COUNTING = 3
    CONFOCAL = 4
    CT = 5
    SEM = 6


class Range(NamedTuple):
    """A variable that is log-uniform on `low` to `high` with `probability`, and 0 otherwise."""

    probability: float
    low: float
    high: float


class CameraParameters[T](NamedTuple):
    """Noise and shading are relative to the crop's contrast; other amounts are fractions of full scale."""

    exposure: T  # the output level of an intensity of 1
    overexposure: T  # relative increase of `exposure`
    shot_noise: T  # at an intensity of 1
    extra_shot_noise: T
    read_noise: T  # relative to the shot noise
    noise_correlation: T  # weight of each neighbor in the noise
    row_noise: T  # relative to the shot noise
    fixed_pattern: T  # relative to the shot noise
    photon_rate: T  # isolated photons per pixel
    black_clipping: T  # subtracted level, in standard deviations of the read noise, plus the darkest level
    pedestal: T
    shading: T
    flicker: T
    jitter: T  # of each slice, pixels
    dust_opacity: T
    hot_pixel_rate: T
    mark_width: T  # of burnt-in bars, pixels
    sharpening: T
    gamma: T  # 0 stands for 1
    jpeg_step: T  # quantization step of the lowest spatial frequencies


_NEVER = Range(0, 1, 1)
_ORDINARY = CameraParameters(
    exposure=Range(1, 0.45, 1),
    overexposure=Range(0.08, 0.1, 0.7),
    shot_noise=Range(1, 0.004, 0.035),
    extra_shot_noise=Range(0.2, 0.02, 0.11),
    read_noise=Range(1, 0.1, 0.8),
    noise_correlation=Range(0.3, 0.1, 0.5),
    row_noise=Range(0.05, 0.1, 0.5),
    fixed_pattern=Range(0.2, 0.2, 1),
    photon_rate=_NEVER,
    black_clipping=_NEVER,
    pedestal=Range(0.2, 0.01, 0.1),
    shading=Range(1, 0.01, 0.25),
    flicker=Range(0.3, 0.002, 0.025),
    jitter=Range(0.15, 0.1, 0.5),
    dust_opacity=Range(0.2, 0.1, 0.7),
    hot_pixel_rate=Range(0.06, 5e-5, 8e-4),
    mark_width=Range(0.05, 1, 7),
    sharpening=Range(0.08, 0.3, 1.5),
    gamma=Range(0.3, 0.45, 1.2),
    jpeg_step=Range(0.2, 0.005, 0.04),
)
_SCANNED = _ORDINARY._replace(
    hot_pixel_rate=Range(0.03, 1e-5, 2e-4),
    dust_opacity=_NEVER,
    fixed_pattern=_NEVER,
    gamma=Range(0.1, 0.6, 1.2),
    jpeg_step=Range(0.08, 0.005, 0.03),
)
_PROFILES = {
    CameraProfile.ORDINARY: _ORDINARY,
    CameraProfile.SATURATED: _ORDINARY._replace(
        exposure=Range(1, 0.75, 1.1),
        overexposure=Range(0.75, 0.15, 1.3),
        shot_noise=Range(1, 0.002, 0.02),
        extra_shot_noise=Range(0.05, 0.02, 0.05),
        jitter=Range(0.4, 0.1, 0.7),
    ),
    CameraProfile.NOISY: _ORDINARY._replace(overexposure=_NEVER, extra_shot_noise=Range(0.8, 0.03, 0.16)),
    CameraProfile.PHOTON_COUNTING: _SCANNED._replace(
        exposure=Range(1, 0.3, 1.2),
        overexposure=Range(0.6, 0.3, 6),
        extra_shot_noise=Range(0.9, 0.03, 0.22),
        read_noise=Range(1, 0.01, 0.12),
        photon_rate=Range(0.6, 1e-3, 0.08),
        black_clipping=Range(0.8, 0.5, 4),
        pedestal=_NEVER,
    ),
    CameraProfile.CONFOCAL: _SCANNED._replace(
        overexposure=Range(0.15, 0.1, 1),
        extra_shot_noise=Range(0.6, 0.02, 0.25),
        read_noise=Range(1, 0.03, 0.5),
        photon_rate=Range(0.2, 1e-3, 0.08),
        black_clipping=Range(0.4, 0.3, 4),
    ),
    CameraProfile.CT: _SCANNED._replace(
        extra_shot_noise=Range(0.7, 0.01, 0.09),
        read_noise=Range(1, 0.5, 2),
        noise_correlation=Range(0.7, 0.1, 0.6),
        black_clipping=Range(0.1, 0.1, 1),
    ),
    CameraProfile.SEM: _SCANNED._replace(
        overexposure=Range(0.15, 0.1, 0.6),
        extra_shot_noise=Range(0.6, 0.01, 0.09),
        row_noise=Range(0.3, 0.1, 0.6),
        gamma=Range(0.4, 0.6, 1.4),
    ),
}


@cache
def _get_profile_table(device: torch.device) -> torch.Tensor:
    return torch.tensor([_PROFILES[profile] for profile in CameraProfile], device=device)


@cache
def _get_dct_matrix(device: torch.device) -> torch.Tensor:
    index = torch.arange(8.0, device=device)
    return functional.normalize(torch.cos(math.pi / 8 * index[:, None] * (index + 0.5)), dim=1)


def apply_random_camera(crops: torch.Tensor, camera_profiles: torch.Tensor) -> torch.Tensor:
    """Record `crops` (batch, z, y, x) in 8 bits scaled to [0, 1], each with a random camera of its `CameraProfile`."""
    images, (batch_size, slice_count, height, width), device = crops.float(), crops.shape, crops.device
    probability, low, high = _get_profile_table(device)[camera_profiles].permute(2, 1, 0)
    values = low * (high / low) ** torch.rand_like(low) * (torch.rand_like(low) < probability)
    camera = CameraParameters(*values[..., None, None, None])
    darkest, brightest = (level[:, None, None, None] for level in images.flatten(1).aminmax(dim=1))
    contrast = (brightest.clamp(max=1) - darkest).clamp(min=0.05)
    contrast = torch.where(darkest < 0.3, 1 - darkest, contrast)  # a dark crop has the noise of its scene
    y, x = torch.arange(height, device=device)[:, None], torch.arange(width, device=device)

    flicker, shift_y, shift_x = (torch.rand(3, batch_size, slice_count, 1, 1, device=device) * 2 - 1).unbind()
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    images = images.addcmul(padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], shift_y * camera.jitter / 2)
    images = images.addcmul(padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], shift_x * camera.jitter / 2)
    shot_noise = (camera.shot_noise + camera.extra_shot_noise) * contrast
    gain = _create_flat_field(camera, contrast, shot_noise, y, x)
    images = images * gain * (1 + 1.7 * camera.flicker * contrast * flicker)

    noise, weight = torch.randn_like(images), camera.noise_correlation
    noise = noise.addcmul(noise.roll(1, -1), 2 * weight)
    noise = noise.addcmul(noise.roll(1, -2), 2 * weight) / (1 + 4 * weight**2)
    noise = noise + camera.row_noise * torch.randn_like(images[..., :1])
    read_noise, uniform = camera.read_noise * shot_noise, torch.rand_like(images)
    images = images.addcmul(noise, torch.addcmul(read_noise**2, images.clamp(min=0), shot_noise**2).sqrt())
    images = images + (camera.photon_rate / uniform.clamp(min=1e-7)).clamp(min=1).log() * (shot_noise**2 + 0.003)
    images = images - camera.black_clipping * read_noise - (camera.black_clipping > 0) * darkest
    images = torch.lerp(images, functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False), -camera.sharpening)
    images = torch.addcmul(camera.pedestal, images, camera.exposure * (1 + camera.overexposure))
    images = images.masked_fill(uniform > 1 - camera.hot_pixel_rate, 1).clamp(0, 1)
    images = images ** torch.where(camera.gamma > 0, camera.gamma, 1)
    images = _compress_jpeg(_draw_marks(images, camera.mark_width, y, x), camera.jpeg_step)
    return (images.clamp(0, 1) * 255).round() / 255


def _create_flat_field(
    camera: CameraParameters[torch.Tensor],
    contrast: torch.Tensor,
    noise: torch.Tensor,
    y: torch.Tensor,
    x: torch.Tensor,
) -> torch.Tensor:
    """Return the gain (batch, 1, y, x) of vignetting, fixed-pattern noise and dust on the sensor."""
    center_y, center_x, size = torch.rand(3, len(contrast), 1 + DUST_COUNT, 1, 1, device=y.device).unbind()
    squared = (y - center_y * len(y)) ** 2 + (x - center_x * len(x)) ** 2
    shading = torch.exp(-2 * camera.shading * contrast.clamp(min=0.2) / (len(y) * len(x)) * squared[:, :1])
    dust = (1 / (1 + (squared[:, 1:] / 100 ** size[:, 1:]) ** 3)).amax(1, keepdim=True)
    return shading * (1 - camera.dust_opacity * dust) * (1 + camera.fixed_pattern * noise * torch.randn_like(shading))


def _draw_marks(images: torch.Tensor, mark_width: torch.Tensor, y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Overwrite one horizontal and one vertical bar with black or white; single images are left unchanged."""
    if images.shape[1] == 1:
        return images
    top, left, length, level = torch.rand(4, len(images), MARK_COUNT, 1, 1, device=y.device).unbind()
    dy, dx = (y - top * len(y)).abs(), (x - left * len(x)).abs()
    is_horizontal = (dy[:, :1] < mark_width / 2) & (dx[:, :1] < length[:, :1] * len(x) / 2)
    is_vertical = (dx[:, 1:] < mark_width / 2) & (dy[:, 1:] < length[:, 1:] * len(y) / 4)
    return torch.where(is_horizontal | is_vertical, level[:, :1].round(), images)


def _compress_jpeg(images: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
    """Quantize the cosine transform of 8 x 8 blocks, more coarsely at high frequencies."""
    (batch_size, slice_count, height, width), dct = images.shape, _get_dct_matrix(images.device)
    padded = functional.pad(images, (0, -width % 8, 0, -height % 8), mode="replicate")
    basis, index = torch.kron(dct, dct), torch.arange(8.0, device=images.device)
    steps = (step.flatten(1)[:, None] * (1 + 0.6 * (index[:, None] + index)).flatten()).clamp(min=1e-6)
    blocks = padded.unflatten(2, (-1, 8)).unflatten(4, (-1, 8)).transpose(3, 4)
    coefficients = blocks.reshape(batch_size, -1, 64) @ basis.T
    error = ((coefficients / steps).round() * steps - coefficients) @ basis
    error = error.view(blocks.shape).transpose(3, 4).reshape(batch_size, slice_count, *padded.shape[2:])
    return images + error[..., :height, :width]


def fuse_slices(crops: torch.Tensor) -> torch.Tensor:
    """Return an all-in-focus image (batch, 1, y, x) of `crops` (batch, z, y, x), each by a random focus measure."""
    laplacian_weight, window, selectivity = torch.rand(3, len(crops), 1, 1, 1, device=crops.device).unbind()

    def blur(images: torch.Tensor, size: int) -> torch.Tensor:
        return functional.avg_pool2d(images, size, 1, size // 2, count_include_pad=False)

    smooth = blur(crops, 3)
    padded = functional.pad(torch.lerp(crops, smooth, 0.7), (1, 1, 1, 1), mode="replicate")
    gradient = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) ** 2 + (
        padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    ) ** 2
    energy = blur(torch.where(laplacian_weight > 0.6, (crops - smooth) ** 2, gradient), 3)
    medium = blur(energy, 5)
    energy = torch.where(window < 0.2, energy, torch.where(window < 0.65, medium, blur(medium, 9)))
    weights = torch.softmax(2 * 200**selectivity * (energy + 1e-9).log(), 1)  # from a weighted mean to the maximum
    return (crops * weights).sum(1, keepdim=True)
