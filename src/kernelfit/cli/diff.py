import click

from kernelfit.api.diff import diff
from kernelfit.cli import options as shared
from kernelfit.report import diff_text, documents
from kernelfit.rewrite.output import refuse_overwrite, write_file
from kernelfit.sources.scan import ScanOptions


@click.command("diff", short_help="Show what a new build lost or gained.")
@click.argument("old", type=shared.PATH)
@click.argument("new", type=shared.PATH)
@shared.machine_options
@click.option("--no-jit", is_flag=True, help="Count native turned JIT as lost support.")
@shared.baseline_option
@click.option("--markdown", type=shared.PATH, metavar="FILE", help="Also write Markdown; - prints it.")
@shared.scan_options
@shared.json_option
def command(
    old: str,
    new: str,
    named: shared.Named,
    no_jit: bool,
    baseline: str | None,
    markdown: str | None,
    options: ScanOptions,
    as_json: bool,
) -> int:
    """Compare two builds, or the saved JSON of `check` or `inspect`. Exit 1 on lost support.

    \b
    Example:
      kernelfit diff examples/saxpy.fatbin examples/pack/scale.ptx --gpu V100 --gpu A100
    """
    machines = named.resolve() or (named.every_generation() if any(named.settings.values()) else [])
    found = diff(old, new, machines, allow_jit=not no_jit, baseline=baseline, options=options)
    if markdown and markdown != "-":
        refuse_overwrite(markdown, (old, new))
        write_file(markdown, diff_text.render_markdown(found).encode())
    render = diff_text.render_markdown if markdown == "-" else diff_text.render
    shared.emit(documents.diff(found) if as_json else render(found), found.errors)
    return found.status
