"""The record of one fitted cross-section, as `PointCloud.section_fits` and `Fibers.section_fits` hold it."""

import numpy as np

# The field names are also the keys in stored files. Lengths are in the stack's pixels and slices. Errors are standard
# deviations of natural logarithms, so they are relative.
SECTION_FIT_DTYPE = np.dtype(
    [
        (name, "<f4")
        for name in (
            "z",  # the fitted axis at the middle of the stretch
            "y",
            "x",
            "direction",  # radians from +x toward +y
            "length",  # of the stretch, in the image plane
            "radius",  # half the width
            "random_error",  # of the radius; independent between sections
            "systematic_error",  # of the radius; common to the sections of one stack
            "resolution",  # the Rayleigh distance of the optics and the pixels together
            "ribbon_logit",  # of the probability that the fiber is not round
            "thickness_ratio",  # thickness over width, if it is not round
            "thickness_error",
        )
    ]
)


def create_section_fits(fit_count: int = 0) -> np.ndarray:
    """Return `fit_count` zeroed records."""
    return np.zeros(fit_count, SECTION_FIT_DTYPE)
