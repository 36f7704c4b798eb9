"""Stack corrections before inference: normalization, binning, static artifacts, flicker and registration.

The output is a stream of *working slices*: gray, corrected, binned, normalized and evenly spaced in z. Later stages
measure in their *working voxels*. `compute_stack_statistics` and `StackCorrector` are the entry points.
"""
