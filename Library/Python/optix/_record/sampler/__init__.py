"""Stack sampling from outside the program, where a bad unwind cannot harm it.

``client`` runs in the program. The other modules run in a helper process, which drives py-spy
and perf and turns their output into one JSON result.
"""
