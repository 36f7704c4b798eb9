"""Plots of annotation and training. Every plot is PNG bytes, which docks display and commands write."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..io.atomic import write_atomically


def render_png(figure: Figure, dpi: int = 160) -> bytes:
    """Return `figure` as PNG bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def save_plot(png: bytes, path: Path, *, overwrite: bool = False) -> None:
    """Write the bytes `png` to `path` atomically."""
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(png)


def plot_kurtosis(histograms: np.ndarray) -> bytes:
    """Plot `histograms` (observer or consensus, class, bin) as in Figure 7 of Hou et al.

    The less the two classes overlap, the more consistent the labels are.
    """
    from ..annotation.agreement import KURTOSIS_BINS

    figure = Figure((3.8, 3.2), layout="constrained")
    for axes, title, pair in zip(
        figure.subplots(2, sharex=True), ("One observer", "Consensus"), histograms, strict=True
    ):
        for counts, label, color in zip(pair, ("in focus", "background"), ("tab:red", "tab:blue"), strict=True):
            axes.stairs(counts / max(counts.sum(), 1), KURTOSIS_BINS, label=label, color=color)
        axes.set(ylabel="Fraction")
        axes.legend(title=title, fontsize="small", title_fontsize="small", loc="upper right")
    axes.set(xlabel="Log kurtosis of the gradient")
    return render_png(figure)


def plot_loss(loss_curve: Sequence[tuple[int, float, float]], step_count: int) -> bytes:
    """Plot rows of (step, training loss, validation loss) on an axis from 0 to `step_count`."""
    figure = Figure((3.8, 2.3), layout="constrained")
    axes, (steps, training_loss, validation_loss) = figure.subplots(), np.transpose(loss_curve)
    axes.plot(steps, training_loss, ".-", label="training")
    axes.plot(steps, validation_loss, ".-", label="validation")
    axes.set(xlabel="Step", ylabel="Loss", xlim=(0, step_count))
    axes.legend(fontsize="small")
    return render_png(figure)


def plot_precision_recall(curves: Mapping[str, np.ndarray]) -> bytes:
    """Plot one curve per label; each of `curves` has rows of (precision, recall)."""
    figure = Figure((3.8, 2.8), layout="constrained")
    axes = figure.subplots()
    for label, curve in curves.items():
        axes.plot(*curve[curve[:, 1] > 0, 1::-1].T, ".-", label=label)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(fontsize="small", loc="lower left")
    return render_png(figure)
