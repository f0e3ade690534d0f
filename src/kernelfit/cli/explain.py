import sys

import click

from kernelfit.api.explain import explain
from kernelfit.cli import options as shared
from kernelfit.report.explain import explain_json, explain_text


@click.command("explain", short_help="Name the cause of a failure from its log.")
@click.argument("log", required=False, type=shared.PATH)
@click.option(
    "--artifact", "artifacts", multiple=True, type=shared.PATH, help="The code that failed. Repeatable."
)
@shared.machine_options
@shared.json_option
def command(log: str | None, artifacts: tuple[str, ...], named: shared.Named, as_json: bool) -> int:
    """Read a log, or a paste on standard input; name the cause, quote its lines, and say what to change.

    Exit 1 for a compatibility cause, certain or likely; 0 for none; 3 where it cannot tell.

    \b
    Example:
      kernelfit explain examples/cases/optix-job.out --artifact examples/cases/raygen-sm89.ptx
    """
    if log is None and sys.stdin.isatty() and not artifacts:
        click.echo("Paste the log, then press Ctrl-D (on Windows, Ctrl-Z and Enter).", err=True)
    source = log or (None if artifacts and sys.stdin.isatty() else "-")
    settings = {**named.settings, "driver": next(iter(named.settings["driver"]), None)}
    found = explain(source, named.resolve(), artifacts=artifacts, **settings)
    shared.emit(explain_json(found) if as_json else explain_text(found))
    return found.status
