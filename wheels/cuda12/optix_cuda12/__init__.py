"""Holds the cuda12 back end of optix, in lib. There is nothing to import."""
