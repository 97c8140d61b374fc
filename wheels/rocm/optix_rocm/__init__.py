"""Holds the rocm back end of optix, in lib. There is nothing to import."""
