"""The hyperparameters that define the layers of a MIDN."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

# The coarsest level of a deep network reaches farther, but changes the logits too little to repay a wider tile overlap.
MAX_HALO_PX = 128

Width = Annotated[int, Field(ge=1, le=1024)]


class Architecture(BaseModel):
    """Layer sizes of a MIDN. The defaults are Table 1 of Hou et al. 2020."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    widths: tuple[Width, ...] = Field((64, 128, 256, 512), min_length=2, max_length=5)  # of the feature path's levels
    gate_width: Width = 64
    output_widths: tuple[Width, Width] = (256, 64)
    side_kernel: Literal[1, 3] = 3  # kernel size of the second layer in the activation and output paths
    fold: Literal[1, 2, 4] = 1  # pixel-unshuffle factor
    group_size: int = Field(1, ge=1, le=8)  # slices predicted in one forward pass
    context_size: int = Field(0, ge=0, le=4)  # additional input slices on each side of the group
    slice_width: int = Field(0, ge=0, le=64)  # channels of the per-slice stem, before slices are mixed
    shortcut: bool = False  # the output path predicts a residual of the feature path's logits
    quantizable: bool = False  # for 8 bits: clipped activations, additive skips, stem filters instead of Sobel
    point_width: int = Field(0, ge=0, le=512)  # hidden units of the point head; 0 means no point head

    @property
    def window_size(self) -> int:
        """The number of input slices of one forward pass."""
        return self.group_size + 2 * self.context_size

    @property
    def is_for_single_images(self) -> bool:
        """Whether the network finds the edges of fibers in one image, whatever their focus."""
        return self.window_size == 1 and self.point_width > 0

    @property
    def embedding_width(self) -> int:
        """The number of channels that the point head reads; 0 if there is no point head."""
        return self.widths[0] if self.point_width else 0

    @property
    def stride(self) -> int:
        """The total downsampling factor. The input height and width must be multiples of it."""
        return self.fold << (len(self.widths) - 1)

    @property
    def halo_px(self) -> int:
        """The radius of the receptive field in pixels, rounded up to a multiple of `stride`, up to `MAX_HALO_PX`."""
        radius_strides = 6 if self.quantizable else 8  # a transposed convolution reads farther than `UpsampleAdd`
        receptive_radius_px = radius_strides * self.stride - 3 * self.fold + 1
        return min(-(-receptive_radius_px // self.stride) * self.stride, MAX_HALO_PX)


TABLE_1 = Architecture()
COMPACT = Architecture(
    widths=(64, 64, 160),
    gate_width=16,
    output_widths=(32, 32),
    side_kernel=1,
    fold=4,
    group_size=4,
    context_size=3,
    slice_width=32,
    shortcut=True,
    quantizable=True,
)
SHIPPED = COMPACT.model_copy(update={"point_width": 96})
SINGLE_IMAGE = SHIPPED.model_copy(update={"group_size": 1, "context_size": 0})
