"""The width and thickness of fibers, from their through-focus cross-sections."""
