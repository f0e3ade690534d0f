"""What nvidia-smi prints: its table, `-q`, `-L` and CSV, for one host or many."""

import re
from dataclasses import dataclass, field

DRIVER = re.compile(r"(?:Driver|KMD) Version\s*+:\s*+(\d{3}(?:\.\d++){1,2})", re.I)
CUDA = re.compile(r"CUDA (?:UMD )?Version\s*+:\s*+(\d{1,2}\.\d)", re.I)
KERNEL_MODULE = re.compile(r"Kernel Module(?: for \w++)?\s++(\d{3}(?:\.\d++){1,2})", re.I)
# A GPU's row: its index and name, then the persistence mode or Windows' driver model, then the bus id.
TABLE_ROW = re.compile(
    r"\|\s*+\d{1,3}\s{1,4}(\S[^|]{0,60}?)\s++(?:On|Off|N/A|WDDM|TCC|MCDM)\s*+\|\s*+(?:[\dA-F]{4,8}:|N/A)",
    re.I,
)
_LISTED = re.compile(r"GPU \d++: (.{1,80}?) \(UUID|Product Name\s*+:\s*+(\S.{0,80})", re.I)
# pdsh, clush and `srun -l` put "host: " before each line; pssh and MPI use brackets.
_PREFIX = re.compile(r"\s*+(?:([\w][\w.\[\],-]{0,200}+):(?: |$)|\[([\w.,:-]{1,200})\]:? )")
_BANNER = re.compile(r"-{8,}\n(\S[^\n|]{0,400})\n-{8,}\n")


@dataclass
class Report:
    """One host's output."""

    host: str
    gpus: list[str] = field(default_factory=list)
    driver: str = ""
    windows: bool = False


def gpu_name(line: str) -> str | None:
    found = TABLE_ROW.search(line) or _LISTED.search(line)
    return next(filter(None, found.groups())).strip() if found else None


def by_host(text: str) -> dict[str, list[str]]:
    """The lines of each host. Output with no prefixes is that of one host with no name."""
    parts = _BANNER.split(text)
    if len(parts) > 1:
        return {host.strip(): body.split("\n") for host, body in zip(parts[1::2], parts[2::2], strict=True)}
    lines = [(line, _PREFIX.match(line)) for line in text.split("\n") if line.strip()]
    if 2 * sum(prefix is not None for _, prefix in lines) <= len(lines):
        return {"": [line for line, _ in lines]}
    hosts: dict[str, list[str]] = {}
    for line, prefix in lines:
        host, rest = (prefix[1] or prefix[2], line[prefix.end() :]) if prefix else ("", line)
        hosts.setdefault(host, []).append(rest)
    return hosts


def read_reports(host: str, lines: list[str]) -> list[Report]:
    """The table, `-q` or `-L`. Each driver version starts a new report."""
    reports = [Report(host)]
    for line in lines:
        if found := DRIVER.search(line):
            if reports[-1].driver:
                reports.append(Report(host))
            reports[-1].driver = found[1]
        elif name := gpu_name(line):
            reports[-1].gpus.append(name)
            reports[-1].windows |= bool(re.search(r"\b(WDDM|TCC|MCDM)\b", line))
    return [report for report in reports if report.gpus]
