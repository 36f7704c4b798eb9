"""The dock widgets that `napari.yaml` lists, one per module."""
