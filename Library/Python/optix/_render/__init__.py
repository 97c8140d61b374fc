"""Turns the results of analysis into terminal text and HTML."""
