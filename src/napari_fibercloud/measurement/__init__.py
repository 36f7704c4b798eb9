"""Statistics of traced fibers: diameter, orientation, porosity and pores, and their comparison between lots."""
