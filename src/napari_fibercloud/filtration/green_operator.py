"""The exact inverse of the Stokes operator with a uniform drag, on a staggered grid.

The grid is periodic in y and x. Its two z faces have a uniform pressure and no tangential velocity, which is the
symmetry of a sample that continues as its own mirror image. Sine and cosine transforms along z, and a Fourier transform
in the plane, diagonalize the operator.

A vector field has the shape (3, nz + 1, ny, nx), and each component lies on the lower face of its voxel. The y and x
components do not use the last plane. The z component is scaled by `create_plane_weights`, so that the operator is
symmetric.
"""

import math

import torch

CPU_CHUNK_VOXEL_COUNT, GPU_CHUNK_VOXEL_COUNT = 2**16, 2**22  # transformed at once; on a CPU, they fit its cache


def create_plane_weights(slice_count: int) -> torch.Tensor:
    """Return the square root of the control volume (nz + 1,) of each plane of z faces."""
    weights = torch.ones(slice_count + 1)
    weights[[0, -1]] = math.sqrt(0.5)
    return weights


def _create_z_transforms(slice_count: int) -> torch.Tensor:
    """Return the orthonormal transform (3, mode, plane) of each component: DCT-I for z, and DST-II for y and x."""
    indices, weights = torch.arange(slice_count + 1, dtype=torch.float64), create_plane_weights(slice_count)
    frequencies = indices[:, None] * math.pi / slice_count
    cosines, sines = torch.cos(frequencies * indices) * weights, torch.sin(frequencies * (indices + 0.5))
    sines[:, -1] = 0
    return (torch.stack([cosines, sines, sines]) * weights[:, None] * math.sqrt(2 / slice_count)).float()


class GreenOperator:
    """Maps a force field to the divergence-free velocity u that solves ``(drag - laplacian) u + grad p = force``."""

    def __init__(self, shape: tuple[int, ...], drag: float, device: str) -> None:
        slice_count, row_count, column_count = shape
        self._transforms = _create_z_transforms(slice_count).to(device)
        z = -2 * torch.sin(torch.arange(slice_count + 1) * math.pi / (2 * slice_count)) + 0j
        y = torch.exp(2j * math.pi * torch.fft.fftfreq(row_count)) - 1
        x = torch.exp(2j * math.pi * torch.fft.rfftfreq(column_count)) - 1
        self._differences = [symbol.to(device) for symbol in (z[:, None, None], y[:, None], x)]
        z, y, x = (symbol.abs().square() for symbol in self._differences)
        laplacian = (z + y + x)[..., None].repeat(1, 1, 1, 2)  # for the real and imaginary parts
        self._inverse_laplacian = torch.where(laplacian > 0, 1 / laplacian, 0)
        self._mobility = 1 / (laplacian + drag)
        chunk_voxel_count = CPU_CHUNK_VOXEL_COUNT if device == "cpu" else GPU_CHUNK_VOXEL_COUNT
        self._chunk_mode_count = max(chunk_voxel_count // (row_count * column_count), 1)

    def apply(self, force: torch.Tensor, velocity: torch.Tensor, scratch: torch.Tensor) -> None:
        """Write the response to `force` into `velocity`. `scratch` has the same shape, and is overwritten."""
        torch.bmm(self._transforms, force.flatten(2), out=scratch.flatten(2))
        for start in range(0, force.shape[1], self._chunk_mode_count):
            modes = slice(start, start + self._chunk_mode_count)
            spectrum, symbols = (
                torch.fft.rfft2(scratch[:, modes]),
                [self._differences[0][modes], *self._differences[1:]],
            )
            pressure = spectrum[0] * symbols[0]
            pressure.addcmul_(spectrum[1], symbols[1]).addcmul_(spectrum[2], symbols[2])
            torch.view_as_real(pressure).mul_(self._inverse_laplacian[modes])
            for component, symbol in zip(spectrum, symbols, strict=True):
                component.addcmul_(pressure, symbol.conj(), value=-1)
            torch.view_as_real(spectrum).mul_(self._mobility[modes])
            scratch[:, modes] = torch.fft.irfft2(spectrum, force.shape[2:])
        torch.bmm(self._transforms.mT, scratch.flatten(2), out=velocity.flatten(2))
