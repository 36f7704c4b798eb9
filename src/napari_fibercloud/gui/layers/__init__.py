"""Conversion between stacks, clouds or fibers and napari layers, and the tools that edit those layers."""
