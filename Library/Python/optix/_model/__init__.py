"""The in-memory form of every trace: NumPy columns, and small tables that they index.

Times are int64 nanoseconds. Nothing here keeps a Python object per event.
"""
