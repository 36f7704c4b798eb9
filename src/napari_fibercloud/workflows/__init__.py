"""Whole jobs, shared by the docks, the commands and the Python API. `core.jobs` defines their protocol."""
