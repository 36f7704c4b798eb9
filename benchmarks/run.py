"""Prints the tables of docs/benchmarks.md.

usage: python benchmarks/run.py BENCH [TABLE...]

BENCH holds stacks/NAME.tif with NAME.npz, and the scripts that generate and score the other inputs.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import accuracy
import acquisition
import arrays
import claims
import derived_intervals
import diameters
import features
import fine_tuning
import flow
import imaging_modes
import measuring
import quality
import quantization
import real_stacks
import reports
import review
import speed
from accuracy import Row

TABLES: dict[str, Callable[[Path], Iterable[Row]]] = {
    "reference": accuracy.score_references,
    "thresholds": accuracy.score_thresholds,
    "engines": accuracy.compare_backends,
    "quantization": quantization.compare_quantizations,
    "real": real_stacks.score_real_stacks,
    "fresh": accuracy.score_fresh_scenes,
    "empty": accuracy.count_spurious_points,
    "corrections": accuracy.score_corrections,
    "still": accuracy.count_false_corrections,
    "acquisition": acquisition.score_acquisition_faults,
    "false_findings": acquisition.count_false_findings,
    "clipping": acquisition.score_clipping,
    "sampling": accuracy.score_resampling,
    "surfaces": accuracy.score_surfaces,
    "structure": measuring.score_structure,
    "cylinders": diameters.score_cylinders,
    "ribbons": diameters.score_ribbons,
    "webs": measuring.score_webs,
    "density": measuring.score_dense_webs,
    "single_images": imaging_modes.score_single_images,
    "sectioned": imaging_modes.score_sectioned_volumes,
    "intervals": quality.score_sampling_intervals,
    "blends": quality.score_blends,
    "false_splits": quality.count_false_splits,
    "verdicts": quality.score_verdicts,
    "real_verdicts": quality.list_real_verdicts,
    "derived_intervals": derived_intervals.score_derived_intervals,
    "lots": measuring.count_false_lot_differences,
    "flow_references": flow.score_references,
    "flow_voxels": flow.compare_voxel_sizes,
    "flow_images": flow.score_simulated_images,
    "flow_time": flow.time_volumes,
    "flow_peer": flow.compare_lattice_boltzmann,
    "arrays": arrays.score_arrays,
    "threads": arrays.score_thread_arrays,
    "photons": arrays.score_photon_counts,
    "ensemble": arrays.score_ensemble,
    "peers": speed.time_peers,
    "speed": speed.time_commands,
    "large": speed.time_large_stacks,
    "reports": reports.time_reports,
    "batch": measuring.time_batches,
    "dock": speed.time_docks,
    "review": review.time_review,
    "features": features.time_features,
    "learning": fine_tuning.score_fine_tuning,
    "store": fine_tuning.time_dataset_store,
    "networks": claims.compare_networks,
    "depth_rules": claims.compare_depth_rules,
}


def print_table(rows: Iterable[Row]) -> None:
    """Print `rows` as a Markdown table; the first row is the header."""
    for row_index, row in enumerate(rows):
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("|", " | ".join(cells), "|", flush=True)
        if row_index == 0:
            print("|---|" + "---:|" * (len(row) - 1))


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(TABLES):
        sys.exit(f"{__doc__}The tables are: {', '.join(TABLES)}.")
    for table_name in sys.argv[2:] or TABLES:
        print(f"\n{TABLES[table_name].__doc__}\n")
        print_table(TABLES[table_name](Path(sys.argv[1]).resolve()))
