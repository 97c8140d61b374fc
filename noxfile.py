"""Every task of the project. `nox -l` lists them, and each lives in a module of tools/sessions."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"

# Packages are installed without bytecode, so with this set every process would compile them anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

TOOLS = Path(__file__).parent / "tools"
sys.path.insert(0, str(TOOLS))
for module in pkgutil.iter_modules([str(TOOLS / "sessions")]):
    importlib.import_module(f"sessions.{module.name}")
