"""The web as a solid, and its performance as a filter: permeability, porometry and capture efficiency."""
