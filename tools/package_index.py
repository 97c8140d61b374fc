"""Writes a static package index for the files of a project's releases.

Standard input has a JSON object on each line, as GitHub describes a release's file: "name",
"browser_download_url" and "digest". The folder gets index.html, for `--find-links`, and simple/,
for `--index-url`.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path


def write_page(folder: Path, links: Mapping[str, str]) -> None:
    rows = [
        f'<a href="{escape(url)}">{escape(text)}</a><br>' for text, url in sorted(links.items())
    ]
    folder.mkdir(parents=True, exist_ok=True)
    head = '<!DOCTYPE html>\n<html><head><meta charset="utf-8"><title>optix</title></head><body>'
    (folder / "index.html").write_text("\n".join([head, *rows, "</body></html>\n"]), "utf-8")


def write_index(folder: Path, files: Iterable[Mapping[str, str]]) -> None:
    projects: dict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        if match := re.fullmatch(r"(\w+)-\d.*\.(whl|tar\.gz)", file["name"]):
            if not file.get("digest"):
                raise SystemExit(f"{file['name']} has no digest; upload it again")
            url = f"{file['browser_download_url']}#{file['digest'].replace(':', '=')}"
            projects[match[1].lower().replace("_", "-")][file["name"]] = url
    if not projects:
        raise SystemExit("the input names no wheel and no sdist")

    write_page(folder, {name: url for links in projects.values() for name, url in links.items()})
    write_page(folder / "simple", {project: f"{project}/" for project in projects})
    for project, links in projects.items():
        write_page(folder / "simple" / project, links)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_index(parser.parse_args().folder, map(json.loads, filter(str.strip, sys.stdin)))
