"""Look at your data and your installation as a loader sees them."""

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from .._errors import SampleError, ShardError, escaped_lines
from . import bench, cache, check, doctor, index, preview

_COMMANDS = {
    "doctor": doctor,
    "check": check,
    "preview": preview,
    "bench": bench,
    "index": index,
    "cache": cache,
}
_FOUND_FAULTS, _COULD_NOT_RUN, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141

_KEYWORD = r"(?<= )([a-z_]+)=(?=([\w\"']?))"
_QUOTED = r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_PATH = r"/.*?(?=[;:] |\n|$)"  # It may hold spaces, so it is taken to reach the clause's end.


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and give its exit code."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name may be any bytes.

    def report(kind: str, message: object) -> None:
        text = escaped_lines(_with_flags(str(message), arguments))
        print(f"dali-adapters: {kind}: {text}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: report("warning", message)
            code: int = _COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Otherwise Python complains when it flushes the stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (SampleError, ShardError) as error:
        report("error", error)
        return _FOUND_FAULTS
    except (ImportError, LookupError, OSError, RuntimeError, ValueError) as error:
        report("error", error)
        return _COULD_NOT_RUN
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dali-adapters", description=__doc__)
    parser.add_argument("--version", action="version", version=version("dali-adapters-core"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def _with_flags(message: str, arguments: argparse.Namespace) -> str:
    """The library's messages name keyword arguments, which here are flags. Names stay as is."""

    def flag(match: re.Match[str]) -> str:
        if match[1] not in vars(arguments):
            return match[0]
        return f"--{match[1].replace('_', '-')}{' ' if match[2] else ''}"

    files = [value for value in vars(arguments).values() if isinstance(value, Path)]
    given = [re.escape(str(name)) for name in [*getattr(arguments, "paths", ()), *files] if name]
    return re.sub("|".join([_KEYWORD, _QUOTED, _PATH, *given]), flag, message)
