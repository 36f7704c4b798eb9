"""Points of a z-stack from working slices: ridge extraction, sub-slice refinement and dense surfaces."""
