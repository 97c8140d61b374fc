"""Holds the xpu back end of optix, in lib. There is nothing to import."""
