"""Parses the command line, and turns errors into one line and an exit status."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn, TextIO

from optix._errors import OptixError, write_stderr

# A command's module has ``EXAMPLE``, ``configure(parser)`` and ``run(args) -> int``. Only the
# module of the command given is imported.
COMMANDS = {
    "run": "record a program, then print where its time went",
    "report": "summarise a capture, a trace, a compiler report or a folder of ranks",
    "explain": "say why the slow calls of one span were slow",
    "export": "convert to another format, picked by the output's ending",
    "view": "open the timeline in Perfetto",
    "compare": "check that one function is faster than another, and still right",
    "diff": "compare two recordings name by name",
    "doctor": "say what works here, and how to mend the rest",
    "cmake-dir": "print the folder of the XSigma CMake package",
}

# These run none of the user's code, so their environment is ours to tune.
_READ_ONLY = ("report", "explain", "export", "view", "diff")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptixError(f"{message}; see '{self.prog} --help'")


def build_parser(commands: Sequence[str] = tuple(COMMANDS)) -> argparse.ArgumentParser:
    """The parser, with the arguments of ``commands`` filled in."""
    from optix import __version__

    parser = _Parser(prog="optix", description="Record, read and explain profiles.")
    parser.add_argument("--version", action="version", version=f"optix {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, job in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=job,
            description=f"{job[0].upper()}{job[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # an abbreviation would break when a later flag shares its prefix
        )
        if name in commands:
            module = importlib.import_module(f"optix._cli.{name.replace('-', '_')}")
            subparser.epilog = f"example:\n  {module.EXAMPLE}"
            module.configure(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def _fail(message: str) -> int:
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in message)
    write_stderr(f"optix: {line}\n")
    return 2


def _discard(stream: TextIO) -> None:
    """For a broken stream. Otherwise Python's last flush fails, and replaces the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _flush_stderr() -> None:
    try:
        if sys.stderr:
            sys.stderr.flush()
    except OSError:
        _discard(sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in _READ_ONLY:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # starting its threads delays NumPy
    try:
        args = build_parser(argv[:1]).parse_args(argv)
        status: int = args.run(args)
        if sys.stdout:  # None if it was closed
            sys.stdout.flush()
    except OptixError as error:
        return _fail(str(error))
    except BrokenPipeError:  # the reader left, as `head` does
        _discard(sys.stdout)
        return 0
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        return 130
    finally:
        _flush_stderr()
    return status
