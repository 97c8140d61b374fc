"""The parts of ``--compile``: the filter on stderr, the hooks in Triton, and a look at the IR."""
