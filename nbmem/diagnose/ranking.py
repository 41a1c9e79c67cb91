"""Asks every cause, and ranks the answers by the bytes that they explain."""

from collections.abc import Iterator
from dataclasses import replace

from nbmem.diagnose.causes import cause_ids, load_cause
from nbmem.diagnose.facts.record import Facts
from nbmem.errors import contained
from nbmem.records import Advice, Finding, Strength

# The causes that explain the same bytes, the running call's own work: the most specific first, the general one last.
_WORK = (
    "whole-file-load", "loader-workers", "model-too-large", "padding-outlier", "string-array", "densified",
    "missing-no-grad", "attention", "batch-too-large", "pairwise-matrix", "unbatched-input", "needless-copy",
    "wide-floats", "activations", "call-workspace",
)  # fmt: skip
_MOST_FINDINGS = 3
_MOST_CULPRITS = 5


def judge(facts: Facts) -> tuple[Finding, ...]:
    """Never empty. The first finding is the cause."""
    found = list(_ask_each(facts))
    if mistakes := [finding for finding in found if finding.explains_size]:
        return (_finished(max(mistakes, key=_size), Strength.CERTAIN),)
    work = _of_work(facts, found)
    parts = [*work[:1], *(finding for finding in found if finding.cause not in (*_WORK, "unknown"))]
    parts.sort(
        key=lambda finding: (finding.unneeded, _size(finding) >= facts.shortfall, _weight(facts, finding)), reverse=True
    )
    if not parts:
        return tuple(_finished(finding, Strength.POSSIBLE) for finding in found if finding.cause == "unknown")
    first, *others = (*parts, *work[1:])
    least = max(facts.shortfall, _size(first) // 4)
    # The general cause of the work says nothing new beside a cause that is enough.
    also = (
        finding
        for finding in others
        if _size(finding) >= least and (finding.cause != "call-workspace" or _has_row(facts))
    )
    strength = (
        Strength.CERTAIN if first.unneeded or 2 * _size(first) >= facts.requested + facts.rise else Strength.LIKELY
    )
    leader = _finished(first if first.unneeded else _with_row(facts, first), strength)
    return (
        leader,
        *(
            _finished(_with_row(facts, one) if first.unneeded and one in work[:1] else one, Strength.LIKELY)
            for one in also
        ),
    )[:_MOST_FINDINGS]


def _ask_each(facts: Facts) -> Iterator[Finding]:
    for cause in cause_ids():
        with contained(f"Judging {cause}"):
            if finding := load_cause(cause).judge(facts):
                yield finding


def _of_work(facts: Facts, found: list[Finding]) -> list[Finding]:
    """The specific causes that explain enough of the work or, if there are none, the general one."""

    def explains(size: int) -> bool:
        is_the_request = size >= facts.requested > 0 and not facts.is_last_straw(facts.requested)
        return size >= facts.shortfall and (3 * size >= facts.work or is_the_request)

    ordered = sorted((one for one in found if one.cause in _WORK), key=lambda one: _WORK.index(one.cause))
    general = [finding for finding in ordered if finding.cause == "call-workspace"]
    if facts.call and facts.call.options and facts.call.options.are_the_reason:
        return general
    return [finding for finding in ordered if finding not in general and explains(_size(finding))] or general


def _size(finding: Finding) -> int:
    return finding.bytes or 0


def _weight(facts: Facts, finding: Finding) -> int:
    """A cause of the work stands for all of it. Memory that is not needed, and not enough, comes after what is."""
    if finding.cause in _WORK:
        return max(_size(finding), facts.work)
    return _size(finding)


def _has_row(facts: Facts) -> bool:
    return bool(facts.call and facts.call.options)


def _with_row(facts: Facts, finding: Finding) -> Finding:
    """Adds what is known of the library's call: which arguments size it, and why."""
    if not (facts.call and (options := facts.call.options)):
        return finding
    settings = f" Here {', '.join(f'`{one}`' for one in options.settings)}." if options.settings else ""
    return replace(
        finding,
        summary=f"{finding.summary} {options.reason}{settings}",
        culprits=(*finding.culprits[:2], *options.names, *finding.culprits),
        advice=(Advice(options.advice), *finding.advice),
    )


def _finished(finding: Finding, strength: Strength) -> Finding:
    return replace(finding, culprits=tuple(dict.fromkeys(finding.culprits))[:_MOST_CULPRITS], strength=strength)
