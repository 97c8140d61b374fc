"""Compiled modules, one for each folder of Library/Python/native."""
