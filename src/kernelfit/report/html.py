"""`check` as one self-contained HTML page. It needs no script: a click leads to an anchor."""

from collections import Counter
from dataclasses import dataclass

from kernelfit import __version__
from kernelfit.api.check import CheckedFile, CheckReport
from kernelfit.model.code import file_name
from kernelfit.model.target import Target, cc_text
from kernelfit.report import wording
from kernelfit.report.page import safe, size, some

_BARS, _LISTED = 15, 25


@dataclass(frozen=True)
class _Bar:
    label: str
    title: str
    parts: list[tuple[Target, int]]
    total: int
    spare: int


def _bar(label: str, title: str, files: list[CheckedFile]) -> _Bar:
    sizes: Counter[Target] = Counter()
    for file in files:
        for tally in file.images:
            sizes[Target(tally.target.number)] += tally.stored
    return _Bar(label, title, sorted(sizes.items()), sizes.total(), sum(file.spare for file in files))


def _colours(targets: list[Target]) -> dict[Target, str]:
    """One hue a major, lighter with each minor."""
    majors = sorted({target.number // 10 for target in targets})
    colours = {}
    for target in targets:
        kin = [other for other in targets if other.number // 10 == target.number // 10]
        hue = (215 + 300 * majors.index(target.number // 10) // len(majors)) % 360
        colours[target] = f"hsl({hue} 55% {40 + 36 * kin.index(target) // len(kin)}%)"
    return colours


def render(report: CheckReport) -> str:
    import jinja2

    files = sorted(report.files, key=lambda file: -sum(tally.stored for tally in file.images))
    bars = [_bar(file_name(file.path), file.path, [file]) for file in files[:_BARS]]
    bars += [_bar(f"{len(rest)} other files", "", rest) for rest in [files[_BARS:]] if rest]
    whole = _bar("", "", files)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelfit.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: safe(value) if isinstance(value, str) else value,
    )
    environment.filters.update(size=size, cc=cc_text, some=some, file_name=file_name)
    return environment.get_template("report.html").render(
        report=report,
        wording=wording,
        listed=_LISTED,
        packages=sorted({name for result in report.results for name in result.packages}),
        bars=[bar for bar in bars if bar.total],
        whole=whole,
        colours=_colours([target for target, _ in whole.parts]),
        version=__version__,
    )
