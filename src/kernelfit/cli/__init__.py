"""The command line: one thin file a command, each imported only when it runs."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from kernelfit import __version__
from kernelfit.model.errors import KernelfitError, Unreadable

COMMANDS = (
    *("check", "inspect", "diff", "explain", "plan", "lint", "cmake-dir"),
    *("pack", "extract", "prune", "probe", "verify", "gpus", "completion"),
)
_BAD_INPUT, _INTERRUPTED, _CLOSED_PIPE = 2, 130, 141


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"kernelfit.cli.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click would end with 1, which here means a finding.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(_CLOSED_PIPE)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, "-V", "--version", prog_name="kernelfit")
def group() -> None:
    """Will this CUDA build run on those GPUs and drivers? If not, why, and what fixes it?

    \b
    Example:
      kernelfit check dist/ --gpu A100 --gpu rtx5090 --driver 580

    Exit status: 0 fine, 1 a finding, 2 bad usage or unreadable input, 3 cannot tell.
    """


def _fail(error: Unreadable, arguments: list[str], hint: str = "") -> NoReturn:
    from kernelfit.report.page import safe

    click.echo("\n".join(map(safe, f"kernelfit: error: {error}{hint}".split("\n"))), err=True)
    if "--json" in arguments:
        from kernelfit.report.documents import dumps

        click.echo(dumps(arguments[0], {}, [error]))
    sys.exit(_BAD_INPUT)


def run(arguments: list[str]) -> NoReturn:
    try:
        sys.exit(group.main(arguments, "kernelfit", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(_BAD_INPUT)
    except click.ClickException as error:
        _fail(Unreadable("", None, error.format_message()), arguments, " See --help.")
    except (KernelfitError, OSError, MemoryError) as error:
        _fail(Unreadable.of(error, str(getattr(error, "filename", None) or "")), arguments)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(_INTERRUPTED)


def main() -> NoReturn:
    # Reading makes many small objects and few cycles; frequent collections would cost a fifth of the time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # Unwinding on a termination request removes temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    run(sys.argv[1:])
