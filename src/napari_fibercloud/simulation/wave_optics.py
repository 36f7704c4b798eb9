"""Multi-slice wave optics: the web is cut into thin slabs that light crosses one after another."""

import math

import numpy as np
import torch
from scipy.fft import next_fast_len

from .bodies import Body
from .microscope import Material, Optics, create_texture_table, sample_disc_points
from .projection import Projection, project_body
from .slabs import SUBSAMPLING, Slabs, accumulate_slabs

BORDER = 16  # pixels in which the Fourier transform's wrap-around decays
SLABS_PER_SLICE = 2
CPU_SOURCE_BATCH_SIZE = 4  # keeps the fields in the cache


def render_waves(
    web: list[Body],
    optics: Optics,
    material: Material,
    shape: tuple[int, int, int],
    rng: np.random.Generator,
    device: torch.device | str = "cpu",
) -> np.ndarray:
    """Image `web` in brightfield (Abbe's sum over the condenser) or in fluorescence."""
    oversampling = math.ceil(optics.pixel_size * optics.aperture / optics.wavelength / 0.47)
    height, width = (next_fast_len(size + 2 * BORDER) * oversampling for size in shape[1:])
    projections = _project_web(web, optics, material, (height, width), oversampling, rng)
    frequencies = [torch.fft.fftfreq(size, optics.pixel_size / oversampling) for size in (height, width)]
    aperture = torch.hypot(frequencies[0][:, None].to(device), frequencies[1].to(device)) * optics.wavelength
    wavenumber = math.tau / optics.wavelength * (optics.medium_index**2 - aperture**2).clamp(min=0).sqrt()
    slab_phase = (wavenumber - wavenumber[0, 0]) * (optics.z_step / SLABS_PER_SLICE)
    radius = (aperture / optics.aperture).clamp(max=1)
    # The aberration is balanced by defocus, so that it does not move the plane of best focus.
    pupil = torch.polar((radius < 1).float(), math.tau * optics.spherical_aberration * (radius**4 - radius**2))
    thickness = optics.step_px / SLABS_PER_SLICE

    if optics.imaging == "fluorescence":
        slabs = accumulate_slabs(projections, (height, width), thickness, device)
        images = _render_fluorescence(slabs, pupil, slab_phase, shape[0], material.attenuation)
    else:
        # Averaging the transmission over subsamples scatters light at steep phase gradients instead of aliasing them.
        slabs = accumulate_slabs(projections, (height, width), thickness, device, lambda amount: amount.exp() - 1)
        frequency_steps = [float(axis[1]) for axis in frequencies]
        sources = np.rint(_sample_sources(optics, rng) / optics.wavelength / frequency_steps).astype(int)
        images = _render_brightfield(slabs, sources, pupil, slab_phase, shape[0], aperture < optics.medium_index)
    images = torch.nn.functional.avg_pool2d(images, oversampling)
    return images[:, BORDER : BORDER + shape[1], BORDER : BORDER + shape[2]].cpu().numpy() + optics.stray_light


def _project_web(
    web: list[Body],
    optics: Optics,
    material: Material,
    shape: tuple[int, int],
    oversampling: int,
    rng: np.random.Generator,
) -> list[tuple[Projection, np.ndarray]]:
    """Return each body's projection with its emission or the log of its complex transmission."""
    table = create_texture_table(rng)
    phase_per_px = math.tau * material.index_contrast * optics.pixel_size / optics.wavelength
    projections = []
    for body in web:
        projection = project_body(
            body, (shape[0] * SUBSAMPLING, shape[1] * SUBSAMPLING), oversampling * SUBSAMPLING, BORDER
        )
        if not len(projection.rows):
            continue
        amplitude = 0.3 if body.kind in ("bond", "cell") else material.texture_amplitude
        texture = amplitude * projection.sample_texture(table, material.texture_scale, rng)
        diameter = 2 * body.half_height.mean()
        absorbance = material.absorbance + (body.kind in ("dirt", "cell")) * rng.uniform(0.1, 1.5)
        chord = projection.compute_wall_chord(material.lumen_ratio * (body.kind == "fiber"))
        if optics.imaging == "fluorescence":
            amount = chord / diameter * np.exp(texture)
        elif body.kind == "groove":
            amount = 1j * chord / diameter * np.exp(texture)
        else:
            optical_depth = (absorbance * np.exp(texture) + np.maximum(texture, 0)) * chord / diameter
            amount = 1j * (phase_per_px * chord + texture * min(abs(phase_per_px) * diameter, 1)) - optical_depth / 2
        projections.append((projection, amount * body.strength))
    return projections


def _sample_sources(optics: Optics, rng: np.random.Generator) -> np.ndarray:
    """Return the illumination directions that enter the objective, as numerical apertures along y and x."""
    sources = sample_disc_points(optics.direction_count // 2, rng) * min(optics.condenser_ratio, 0.98) * optics.aperture
    if not optics.condenser_offset:
        return sources
    sources = sources + optics.condenser_offset * optics.aperture * sample_disc_points(2, rng)[0] / 0.5**0.5
    return sources[np.hypot(*sources.T) < 0.98 * optics.aperture]


def _compute_propagator(slab_phase: torch.Tensor, slab_count: float) -> torch.Tensor:
    return torch.polar(torch.ones_like(slab_phase), slab_phase * slab_count)


def _render_brightfield(
    slabs: Slabs,
    sources: np.ndarray,
    pupil: torch.Tensor,
    slab_phase: torch.Tensor,
    slice_count: int,
    is_propagating: torch.Tensor,
) -> torch.Tensor:
    images = torch.zeros(slice_count, *pupil.shape, device=pupil.device)
    screens = [slab.add_(1).div_(slab.abs().clamp(min=1)) for slab in slabs.values]
    propagator = _compute_propagator(slab_phase, 1) * is_propagating
    # After the last screen the field has propagated to slab `first_index - 1`.
    distances = slabs.first_index - 1 - SLABS_PER_SLICE * np.arange(slice_count)
    transfers = [pupil * _compute_propagator(slab_phase, int(distance)) for distance in distances]
    batch_size = len(sources) if pupil.is_cuda else CPU_SOURCE_BATCH_SIZE
    for batch in torch.from_numpy(sources).to(pupil.device).split(batch_size):
        spectrum = pupil.new_zeros(len(batch), *pupil.shape)
        spectrum[torch.arange(len(batch), device=pupil.device), batch[:, 0], batch[:, 1]] = pupil.numel()
        for screen in reversed(screens):  # the light enters at the deepest slab
            spectrum = torch.fft.fft2(torch.fft.ifft2(spectrum).mul_(screen)).mul_(propagator)
        for image, transfer in zip(images, transfers, strict=True):
            power = torch.view_as_real(torch.fft.ifft2(spectrum * transfer)).square_().sum(0)
            image += power[..., 0] + power[..., 1]
    return images / len(sources)


def _render_fluorescence(
    slabs: Slabs, pupil: torch.Tensor, slab_phase: torch.Tensor, slice_count: int, attenuation: float
) -> torch.Tensor:
    last_slice = (slice_count - 1) * SLABS_PER_SLICE
    transfers = pupil.new_empty(len(slabs.values) + last_slice, pupil.shape[0], pupil.shape[1] // 2 + 1)
    for index, transfer in enumerate(transfers):  # by decreasing defocus
        defocus = slabs.first_index + len(slabs.values) - 1 - index
        point_spread = torch.fft.ifft2(pupil * _compute_propagator(slab_phase, defocus)).abs().square()
        transfer.copy_(torch.fft.rfft2(point_spread / point_spread.sum()))
    spectra = pupil.new_zeros(slice_count, *transfers.shape[1:])
    for index, slab in enumerate(slabs.values):
        excitation = math.exp(-attenuation * (slabs.first_index + index) / (slice_count * SLABS_PER_SLICE))
        start = len(slabs.values) - 1 - index
        spectra += torch.fft.rfft2(slab * excitation) * transfers[start : start + last_slice + 1 : SLABS_PER_SLICE]
    return torch.fft.irfft2(spectra, pupil.shape).clamp(min=0)
