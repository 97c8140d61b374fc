"""The name optix on PyPI is another project's, so nothing we print or document may look it up."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BACK_END = r"\[[^]]*(cuda|rocm|xpu)"
COMMAND = re.compile(
    r"\b(?:pip3? (?:install|download)|pipx \w+|uv add|uv tool \w+|uvx) ([^`&|;#\n]*)"
)


def looks_us_up(arguments):
    words = [word.strip("\"'.,:)") for word in arguments.split()]
    if "--no-index" in words:
        return False
    by_name = any(re.fullmatch(r"optix(-(cuda\d*|rocm|xpu))?([\[=<>~].*)?", word) for word in words)
    # An extra for a back end names a package of ours, which must then be on offer.
    offered = any(word in ("-f", "--find-links") or "wheels/" in word for word in words)
    return by_name or (bool(re.search(BACK_END, arguments)) and not offered)


@pytest.mark.parametrize(
    ("command", "unsafe"),
    [
        ("pip install optix", True),
        ("uv pip install -f dist 'optix[sample]>=0.3'", True),
        ("pip install optix-cuda13", True),
        ('pip install ".[cuda]"', True),
        ('pip install ".[cuda]" ./wheels/cuda13', False),
        ('pip install -f dist "dist/optix-0.3.0-cp311-cp311-linux_x86_64.whl[cuda]"', False),
        ("pip download --no-index -f URL optix", False),
        ("pip install . && optix run examples/inference.py", False),
    ],
)
def test_the_check_knows_an_unsafe_command(command, unsafe):
    assert looks_us_up(COMMAND.search(command)[1]) == unsafe


def test_no_page_or_message_has_an_unsafe_command():
    patterns = ["*.md", "docs/**/*.md", "wheels/*/*.md", "examples/**/*.py", ".github/**/*.yml"]
    patterns += ["Library/**/*.py", "Library/**/*.cpp", "cmake/*.cmake"]
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    commands = [
        (file.name, match)
        for file in files
        for match in COMMAND.finditer(file.read_text(encoding="utf-8").replace("\\\n", " "))
    ]
    assert commands
    assert not [(name, match[0]) for name, match in commands if looks_us_up(match[1])]
