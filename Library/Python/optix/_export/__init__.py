"""Writers. A format is one module with ``write(data, path)``."""
