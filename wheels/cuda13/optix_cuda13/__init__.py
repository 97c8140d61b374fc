"""Holds the cuda13 back end of optix, in lib. There is nothing to import."""
