"""Puts each symptom to its reasoner, and ranks the causes."""

from collections.abc import Iterator
from dataclasses import replace

from kernelfit.compat.rollup import roll_up_artifacts
from kernelfit.diagnosis import code, compiling, flags, loading, optix, starting
from kernelfit.diagnosis.case import ASK_CODE, Case, Reasoner
from kernelfit.diagnosis.result import Confidence, Diagnosis
from kernelfit.diagnosis.symptoms import Symptom
from kernelfit.model.verdict import Cause

REASONERS: dict[str, Reasoner] = {
    **starting.REASONERS,
    **loading.REASONERS,
    **optix.REASONERS,
    **compiling.REASONERS,
    **flags.REASONERS,
}
_EACH_KIND = 6


def _order(diagnosis: Diagnosis) -> int:
    """A fault of the program comes after likely causes, since a failed load often leads to one."""
    rank = 2 * list(Confidence).index(diagnosis.confidence)
    return max(rank, 3) if diagnosis.cause is Cause.NOT_COMPATIBILITY else rank


def _distinct(symptoms: list[Symptom]) -> Iterator[Symptom]:
    errors = [symptom for symptom in symptoms if not symptom.warning and symptom.kind in REASONERS]
    seen: dict[str, set[tuple[str, ...]]] = {}
    for symptom in errors or symptoms:
        values = seen.setdefault(symptom.kind, set())
        if symptom.kind in REASONERS and symptom.values not in values and len(values) < _EACH_KIND:
            values.add(symptom.values)
            yield symptom


def _cleared(diagnosis: Diagnosis) -> Diagnosis:
    """The given code loads, so a guess that it does not can hold only for other code."""
    if diagnosis.certain or ASK_CODE not in diagnosis.missing:
        return diagnosis
    ask = (
        "the file that failed, since those given do load here: "
        "pass the whole environment or folder as --artifact"
    )
    return replace(diagnosis, confidence=Confidence.POSSIBLE, missing=(ask,))


def diagnose(case: Case) -> list[Diagnosis]:
    diagnoses, explained = [], set()
    for diagnosis, symptoms in loading.judged(case, code.described(case)):
        diagnoses.append(diagnosis)
        explained |= {symptom.kind for symptom in symptoms}
    for symptom in _distinct(case.facts.symptoms):
        own = list(REASONERS[symptom.kind](case, symptom))
        # Where `judge` has accounted for a symptom, only a message that leaves no doubt adds to it.
        diagnoses += [diagnosis for diagnosis in own if diagnosis.certain or symptom.kind not in explained]
    if (
        case.artifacts
        and case.machines
        and all(roll_up_artifacts(case.artifacts, m).verdict.loads for m in case.machines)
    ):
        diagnoses = [_cleared(diagnosis) for diagnosis in diagnoses]
    by_cause: dict[Cause, Diagnosis] = {}
    for diagnosis in sorted(diagnoses, key=_order):
        by_cause.setdefault(diagnosis.cause, diagnosis)
    ranked = list(by_cause.values())
    rivals = [
        diagnosis for diagnosis in ranked if diagnosis.certain and diagnosis.cause in loading.TARGET_CAUSES
    ]
    if len(rivals) > 1:
        # Several GPUs or builds are in the log, and only one of them need be the one that failed.
        ranked = [replace(d, confidence=Confidence.LIKELY) if d in rivals else d for d in ranked]
    # A fault after a failed load may well come from it.
    ranked[1:] = [
        replace(d, confidence=Confidence.LIKELY) if d.certain and d.cause is Cause.NOT_COMPATIBILITY else d
        for d in ranked[1:]
    ]
    if ranked and ranked[0].certain:
        ranked = [diagnosis for diagnosis in ranked if diagnosis.confidence is not Confidence.POSSIBLE]
    return ranked
