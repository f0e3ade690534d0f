from pathlib import Path

import click

from kernelfit.api.check import check
from kernelfit.cli import options as shared
from kernelfit.report import check_text, documents, html, markdown
from kernelfit.rewrite.output import refuse_overwrite, write_file
from kernelfit.sources.scan import ScanOptions


def _project_defaults() -> tuple[str | None, str | None]:
    from kernelfit.fleet.files import project_defaults

    return project_defaults(Path.cwd())


@click.command("check", short_help="Say whether files will run on GPUs and drivers.")
@click.argument("paths", nargs=-1, type=shared.PATH, metavar="PATH...")
@shared.machine_options
@shared.package_option
@click.option("--no-jit", is_flag=True, help="Exit 1 where the driver would have to compile PTX.")
@click.option("--strict", is_flag=True, help="Count every module that does not load, specialised or not.")
@click.option("--matrix", is_flag=True, help="Print the support matrix, though pyproject.toml names a fleet.")
@shared.baseline_option
@click.option(
    "--write-baseline", type=shared.PATH, metavar="FILE", help="Write a baseline of the gaps found."
)
@click.option("--html", "html_path", type=shared.PATH, metavar="FILE", help="Also write a page of HTML.")
@click.option(
    "--markdown", "markdown_path", type=shared.PATH, metavar="FILE", help="Also write Markdown; - prints it."
)
@click.option("-v", "--verbose", is_flag=True, help="Explain every machine, and list every file.")
@shared.scan_options
@shared.json_option
def command(
    paths: tuple[str, ...],
    named: shared.Named,
    no_jit: bool,
    strict: bool,
    matrix: bool,
    baseline: str | None,
    write_baseline: str | None,
    html_path: str | None,
    markdown_path: str | None,
    verbose: bool,
    options: ScanOptions,
    as_json: bool,
) -> int:
    """Say whether binaries, wheels, folders, environments or images will run on these machines.

    With no --gpu or --fleet, the fleet is that of [tool.kernelfit] in pyproject.toml; with none there, print
    the support matrix.

    \b
    Examples:
      kernelfit check examples/saxpy.fatbin --gpu V100 --gpu H100 --driver 550
      kernelfit check examples/saxpy.fatbin --fleet examples/fleet.toml --html report.html
    """
    if matrix and (named.gpu or named.fleet):
        raise click.UsageError("--matrix judges every generation; leave out --gpu and --fleet.")
    if as_json and markdown_path == "-":
        raise click.UsageError("--json and --markdown - cannot both print.")
    fleet, accepted = (None, None) if matrix or named.gpu or named.fleet else _project_defaults()
    machines = named.resolve(fleet)
    for output in filter(None, (write_baseline, html_path, markdown_path)):
        refuse_overwrite(output, [*paths, named.fleet or fleet or ""])
    report = check(
        paths,
        machines or named.every_generation(),
        strict=strict,
        allow_jit=not no_jit,
        baseline=baseline or (None if write_baseline else accepted),
        matrix=not machines,
        savings=bool(html_path),
        options=options,
    )
    if write_baseline and not report.errors:
        write_file(write_baseline, report.baseline().toml().encode())
    if html_path:
        write_file(html_path, html.render(report).encode())
    if markdown_path not in (None, "-"):
        write_file(str(markdown_path), markdown.render(report).encode())
    text = markdown.render(report) if markdown_path == "-" else None
    shared.emit(
        documents.check(report) if as_json else text or check_text.render(report, verbose), report.errors
    )
    return report.status
