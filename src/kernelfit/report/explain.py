"""`explain` as text and JSON."""

import re

from kernelfit.diagnosis.facts import Known
from kernelfit.diagnosis.log import Line
from kernelfit.diagnosis.result import Confidence, Explanation
from kernelfit.model.target import cc_text
from kernelfit.model.verdict import Cause
from kernelfit.model.version import Version, dotted
from kernelfit.report import documents
from kernelfit.report.documents import Json
from kernelfit.report.page import WIDTH, Page

_IN_FULL, _LONGEST_QUOTE = 2, 400
_TELLING = re.compile(r"error|fatal|fail|no kernel image|sm_\d", re.I)


def _quote(line: Line, width: int) -> str:
    """A long line is cut to its telling part."""
    text = " ".join(line.text.split())
    if len(text) <= width:
        return text
    telling = _TELLING.search(text)
    start = min(max((telling.start() if telling else 0) - 20, 0), len(text) - width)
    return "..." * bool(start) + text[start : start + width] + "..." * (start + width < len(text))


def _versions(found: Explanation) -> dict[str, Known[Version]]:
    facts = found.facts
    toolkits = {
        "compiler": facts.compiler,
        "runtime": facts.runtime,
        "nvrtc": facts.nvrtc,
        "cuda_mentioned": facts.mentioned,
    }
    return {"driver_cuda": facts.driver_cuda, **toolkits, "torch": facts.torch, "optix_sdk": facts.optix_sdk}


def _headline(found: Explanation) -> str:
    if not found.causes:
        return "Cannot tell" if found.missing else "No sign of a compatibility problem"
    first = found.causes[0]
    if first.confidence is Confidence.POSSIBLE:
        return "Cannot tell; these causes remain"
    return (
        "Not a compatibility problem" if first.cause is Cause.NOT_COMPATIBILITY else "A compatibility problem"
    )


def explain_text(found: Explanation) -> str:
    page = Page()
    page.line((_headline(found), "bold"))
    for number, diagnosis in enumerate(found.causes):
        page.gap()
        page.line((str(diagnosis.cause), "bold"), f" ({diagnosis.confidence})")
        page.field("why", diagnosis.reason)
        if number == 0 or (number < _IN_FULL and diagnosis.confidence is not Confidence.POSSIBLE):
            for line in sorted(diagnosis.evidence, key=lambda line: line.number):
                page.field(f"line {line.number}", _quote(line, WIDTH + 40), wrap=False)
            page.fields("fix", diagnosis.fixes)
    page.gap()
    known = [f"{machine.name} ({cc_text(machine.cc)})" for machine in found.machines[:4]]
    known += [f"driver {found.driver.text}"] if found.driver else []
    known += [
        f"{name.replace('_', ' ')} {'/'.join(map(dotted, v.values))}"
        for name, v in _versions(found).items()
        if v
    ]
    page.field("facts", "; ".join(known), indent=0)
    page.fields("missing", found.missing, indent=0)
    return str(page)


def _evidence(line: Line) -> Json:
    return {"line": line.number, "text": _quote(line, _LONGEST_QUOTE)}


def explain_json(found: Explanation) -> str:
    first = found.machines[0] if found.machines else None
    symptoms = {
        (symptom.kind, symptom.number): symptom for symptom in found.facts.symptoms if symptom.kind != "other"
    }
    facts = {
        "gpu": first and first.name,
        "cc": first and cc_text(first.cc),
        "gpus": [{"gpu": machine.name, "cc": cc_text(machine.cc)} for machine in found.machines],
        "driver": found.driver and found.driver.text,
        **{name: list(map(dotted, known.values)) for name, known in _versions(found).items()},
        "targets": documents.codes(found.facts.targets.values),
        "symptoms": [{"kind": symptom.kind, **_evidence(symptom)} for symptom in symptoms.values()],
        "lines": found.facts.lines,
    }
    causes = [
        {
            "cause": diagnosis.cause,
            "certain": diagnosis.certain,
            "confidence": diagnosis.confidence,
            "reason": diagnosis.reason,
            "evidence": list(map(_evidence, diagnosis.evidence)),
            "fixes": diagnosis.fixes,
        }
        for diagnosis in found.causes
    ]
    return documents.dumps("explain", {"facts": facts, "causes": causes, "missing": found.missing})
