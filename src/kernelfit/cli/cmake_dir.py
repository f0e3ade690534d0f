import click

from kernelfit.api.build import cmake_dir
from kernelfit.cli import options as shared
from kernelfit.report.documents import dumps


@click.command("cmake-dir", short_help="Print the folder of the CMake module.")
@shared.json_option
def command(as_json: bool) -> int:
    """Print the folder that holds Kernelfit.cmake, for CMAKE_MODULE_PATH or CMAKE_PREFIX_PATH.

    \b
    Example:
      kernelfit cmake-dir
    """
    path = cmake_dir().as_posix()
    shared.emit(dumps("cmake-dir", {"path": path}) if as_json else path)
    return 0
