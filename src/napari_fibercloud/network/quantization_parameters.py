"""The uint8 encodings of slices and logits. The CPU backend computes in uint8, which also quarters memory traffic."""

from typing import NamedTuple

from ..numerics.arrays import Array, compute_sigmoid, get_namespace, to_float32


class QuantizationParameters(NamedTuple):
    """Affine uint8 quantization: value = (quantized - zero_point) * scale."""

    scale: float
    zero_point: int

    @property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum representable value."""
        return -self.zero_point * self.scale, (255 - self.zero_point) * self.scale

    def quantize_values(self, values: Array) -> Array:
        """Round and clip `values` to uint8."""
        xp = get_namespace(values)
        scaled = to_float32(values) * (1 / self.scale)
        scaled += self.zero_point + 0.5
        return xp.astype(xp.clip(scaled, 0, 255, out=scaled), xp.uint8)

    def to_values(self, quantized: Array) -> Array:
        """Dequantize uint8 `quantized` to float32."""
        return (to_float32(quantized) - self.zero_point) * self.scale


INTENSITY_QUANTIZATION = QuantizationParameters(1 / 32, 128)  # normalized slices
LOGIT_QUANTIZATION = QuantizationParameters(1 / 16, 160)
EMBEDDING_QUANTIZATION = QuantizationParameters(6 / 255, 0)  # the range of ReLU6


def to_probabilities(quantized_logits: Array) -> Array:
    """Convert uint8 logits in `LOGIT_QUANTIZATION` to float32 probabilities."""
    return compute_sigmoid(LOGIT_QUANTIZATION.to_values(quantized_logits))
