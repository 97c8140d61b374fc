"""Every task of the project. `nox -l` lists them, and each lives in a module of tools/sessions."""

import importlib
import pkgutil
import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"

TOOLS = Path(__file__).parent / "tools"
sys.path.insert(0, str(TOOLS))
for module in pkgutil.iter_modules([str(TOOLS / "sessions")]):
    importlib.import_module(f"sessions.{module.name}")
