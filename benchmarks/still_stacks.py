"""A fast renderer of stationary webs, for counting false motion corrections. The tests use it too."""

import numpy as np
from scipy import fft

from napari_fibercloud.core.jobs import run_job
from napari_fibercloud.core.settings import ReconstructionSettings
from napari_fibercloud.core.stack import Stack
from napari_fibercloud.preprocessing.corrections import StackCorrector
from napari_fibercloud.workflows.preparation import prepare_corrector

WEB_KINDS = ("isotropic", "sparse", "aligned", "steep", "tilted")  # tilted: a thin sheet that is not level
OPTICS_KINDS = ("widefield", "confocal")
MARGIN_PX = 16  # hides the periodic boundary of the Fourier transform


def estimate_corrections(slices: np.ndarray) -> StackCorrector:
    """Estimate the default corrections of `slices` (z, y, x), without running the network."""
    return run_job(prepare_corrector(Stack.from_array(slices, "stack"), ReconstructionSettings(), "cpu", None))


def render_still_stack(
    web_kind: str, optics_kind: str, seed: int, size: tuple[int, int, int] | None = None
) -> np.ndarray:
    """Render curved, beaded fibers without occlusion or refraction as 8-bit slices; `size` is random if None."""
    rng = np.random.default_rng([seed, WEB_KINDS.index(web_kind), OPTICS_KINDS.index(optics_kind)])
    shape = np.array(size or [rng.integers(10, 33), *rng.choice([96, 128, 160], 2)]) + np.array([0, 2, 2]) * MARGIN_PX
    z_step_px, common_azimuth = rng.uniform(1.5, 5), rng.uniform(0, np.pi)
    density = np.zeros(shape, np.float32)
    arc_length = np.arange(-150, 150, 0.5)
    for _ in range(rng.integers(1, 4) if web_kind == "sparse" else rng.integers(4, 30)):
        azimuth = rng.normal(common_azimuth, 0.08) if web_kind == "aligned" else rng.uniform(0, 2 * np.pi)
        azimuth = azimuth + arc_length * rng.normal(0, 0.001 if web_kind == "aligned" else 0.005)
        tilt = rng.normal(0, {"steep": 0.9, "sparse": 0.5}.get(web_kind, 0.15))
        tangent = [np.full_like(azimuth, np.tan(tilt) / z_step_px), np.sin(azimuth), np.cos(azimuth)]
        path = 0.5 * np.cos(tilt) * np.cumsum(tangent, axis=1).T
        path += rng.uniform(0.15, 0.85, 3) * shape - path[len(path) // 2]
        if web_kind == "tilted":
            slopes = (0.05 + 0.05 * (seed % 6)) / z_step_px * np.array([np.sin(common_azimuth), np.cos(common_azimuth)])
            path[:, 0] = shape[0] * rng.uniform(0.4, 0.6) + (path[:, 1:] - shape[1:] / 2) @ slopes
        brightness = rng.uniform(0.4, 1) * (1 + rng.uniform(0, 0.8) * np.sin(arc_length / rng.uniform(1.5, 6)))
        for corner in np.ndindex(2, 2, 2):  # trilinear interpolation
            voxels = np.floor(path).astype(int) + corner
            weights = brightness * np.prod(1 - np.abs(path - voxels), axis=1)
            is_inside = np.all((voxels >= 0) & (voxels < shape), axis=1)
            np.add.at(density, tuple(voxels[is_inside].T), weights[is_inside].astype(np.float32))

    defocus_px = z_step_px * np.abs(np.arange(1 - shape[0], shape[0]))[:, None, None]
    radius_px = rng.uniform(0.8, 3)
    if optics_kind == "confocal":
        sigma_px, energy = (
            radius_px + 0.1 * defocus_px,
            np.exp(-0.5 * (defocus_px / (rng.uniform(1, 3) * radius_px)) ** 2),
        )
    else:
        sigma_px, energy = np.hypot(radius_px, rng.uniform(0.15, 0.5) * defocus_px), np.ones_like(defocus_px)
    transfer_y, transfer_x = (
        np.exp(-np.minimum(2 * (np.pi * sigma_px * frequencies) ** 2, 20)).astype(np.float32)
        for frequencies in (fft.fftfreq(shape[1])[:, None], fft.rfftfreq(shape[2]))
    )
    transfer, spectra = energy.astype(np.float32) * transfer_y * transfer_x, fft.rfft2(density)
    blurred = [(transfer[shape[0] - 1 - z :][: shape[0]] * spectra).sum(axis=0) for z in range(shape[0])]
    signal = fft.irfft2(blurred)[:, MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]
    signal /= signal.max() + 1e-6
    if optics_kind == "confocal":
        intensity = rng.uniform(150, 500) * signal + rng.uniform(-6, 4)  # clipped at both ends
    else:
        intensity = 200 - 150 * signal if rng.random() < 0.5 else 15 + 220 * signal
    noise = rng.uniform(0.5, 4) * rng.standard_normal(signal.shape, np.float32)
    return np.clip(np.rint(intensity + noise), 0, 255).astype(np.uint8)
