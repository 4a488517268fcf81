"""The command line. Results go to stdout, and everything else to stderr."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from onekernel import _core
from onekernel._errors import Error, InputError, one_line
from onekernel._progress import log
from onekernel.cli._arguments import with_option_groups
from onekernel.cli._bench import bench
from onekernel.cli._doctor import doctor
from onekernel.cli._generate import chat, run
from onekernel.cli._serve import serve
from onekernel.cli._show import explain, trace
from onekernel.cli._tune import tune
from onekernel.cli._verify import verify

_BAD_INPUT = 2
_FAILURE = 1
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if sys.stdout is None:
        print("error: standard output is closed", file=sys.stderr)
        return _FAILURE
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model may write what the locale has no character for
    handler = logging.StreamHandler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        status = _app()(args=list(arguments) or ["--help"], prog_name="onekernel", standalone_mode=False)
        return int(status or 0)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except InputError as error:
        return _fail(error, _BAD_INPUT)
    except MemoryError:
        return _fail("out of memory", _FAILURE)
    except (Error, OSError) as error:
        return _fail(error, _FAILURE)
    except Exception as error:
        # A usage error. Its class is click's or typer's own, depending on typer's version.
        if not hasattr(error, "format_message"):
            raise
        return _fail(f"{error.format_message()} (see --help)", _BAD_INPUT)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _fail(message: object, status: int) -> int:
    print(f"error: {one_line(message)}", file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again at exit, and print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"onekernel {_core.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Compiles a model into one persistent GPU kernel, and runs it."""


def _app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for command in (run, chat, serve, verify, bench, explain, trace, tune, doctor):
        app.command()(with_option_groups(command))
    return app
