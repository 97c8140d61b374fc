"""Readers. A format is one module that turns a file into a TraceData."""
