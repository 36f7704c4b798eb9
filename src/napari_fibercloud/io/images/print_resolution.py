"""Recognizes print and screen resolutions, which cameras write and converters copy into the pixel size."""

from ...core.units import MICROMETERS_PER_INCH
from .series import Spacing

# 254 and 508 dpi are absent: they are pixels of exactly 100 and 50 µm.
PRINT_RESOLUTIONS_DPI = (
    *(72, 75, 90, 96, 100, 120, 144, 150, 180, 192, 200, 220, 240, 250, 300, 314, 330, 350, 360, 400),
    *(480, 500, 600, 720, 800, 1000, 1200, 1440, 2400),
)
DPI_RELATIVE_TOLERANCE = 0.001  # for resolutions that were rounded after a conversion to another unit


def remove_print_resolution(spacing: Spacing) -> Spacing:
    """Return `spacing` without a pixel size that is a print resolution, or the default z step of 1 beside one."""
    z_step, _, pixel_size = spacing
    if pixel_size and any(
        abs(MICROMETERS_PER_INCH / pixel_size / dpi - 1) < DPI_RELATIVE_TOLERANCE for dpi in PRINT_RESOLUTIONS_DPI
    ):
        return None if z_step == 1 else z_step, None, None
    return spacing
