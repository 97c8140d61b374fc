"""optix.compare: is the candidate right, and is it faster? docs/compare.md gives the method."""
