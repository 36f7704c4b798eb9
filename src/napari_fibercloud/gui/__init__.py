"""The napari plugin, and the only package that imports napari, Qt and magicgui.

`docks` are assembled from `panels` and `widgets`. They observe the Qt-free models in `state`, display data through
`layers`, and run workflows with `runner.Runner`.
"""
