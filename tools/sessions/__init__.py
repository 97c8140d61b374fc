"""The nox sessions, a module for each topic."""
