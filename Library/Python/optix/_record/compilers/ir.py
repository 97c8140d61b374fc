"""The size of a stage's IR, and how often each operation occurs in it."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any

_COMMONEST = 10

_MLIR = re.compile(rb'[ \t]+(?:%[^=]*= )?"?([a-z_]\w*\.[\w.]+)')
_LLVM = re.compile(rb'  (?:%(?:"[^"]*"|\S+) = )?(?:(?:tail|musttail|notail) )?([a-z_]+)\b')
_ASSEMBLY = re.compile(rb"[ \t]+(?:\{ *)?(?:@!?%?\w+ +)?([a-z][\w.]*(?:::[\w.]+)*)(?:[ \t;]|$)")
_PATTERNS = {
    **dict.fromkeys(("source", "ttir", "ttgir", "glir", "mlir"), _MLIR),
    "llir": _LLVM,
    **dict.fromkeys(("ptx", "amdgcn"), _ASSEMBLY),
}


def describe(path: Path) -> dict[str, Any]:
    """The fields of ``_model.profiles.IR``. The file's ending says what language it is in."""
    counts: Counter[bytes] = Counter()
    if pattern := _PATTERNS.get(path.suffix[1:]):
        with path.open("rb") as file:
            counts.update(found[1] for found in map(pattern.match, file) if found)
    return {
        "path": str(path),
        "bytes": path.stat().st_size,
        "operations": counts.total() if pattern else None,
        "commonest": [
            {"name": name.decode(), "count": count}
            for name, count in counts.most_common(_COMMONEST)
        ],
    }
