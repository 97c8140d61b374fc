"""The optix command. A subcommand is one module, named in the table in main.py."""
