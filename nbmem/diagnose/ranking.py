"""Asks every cause, and ranks the answers by the bytes that they explain."""

from collections.abc import Iterator
from dataclasses import replace

from nbmem.diagnose.causes import cause_ids, load_cause
from nbmem.diagnose.facts.record import Facts
from nbmem.errors import contained
from nbmem.records import Advice, Finding, Strength

# The causes that explain the same bytes, those of the running call's own work. The most specific comes first.
_SPECIFIC = (
    "whole-file-load", "loader-workers", "model-too-large", "string-array", "padding-outlier", "densified",
    "missing-no-grad", "attention", "batch-too-large", "pairwise-matrix", "needless-copy", "unbatched-input",
    "wide-floats",
)  # fmt: skip
_GENERAL = ("activations", "growing-container", "call-workspace")
_MOST_FINDINGS = 3
_MOST_CULPRITS = 5


def judge(facts: Facts) -> tuple[Finding, ...]:
    """Never empty. The first finding is the cause, and the others matter by their bytes too."""
    found = list(_ask_each(facts))
    if mistakes := [finding for finding in found if finding.explains_size]:
        return (_finished(max(mistakes, key=_size), Strength.CERTAIN),)
    work = _of_work(facts, [finding for finding in found if _is_work(facts, finding)])
    others = [finding for finding in found if not _is_work(facts, finding) and finding.cause != "unknown"]
    if not (parts := sorted([*others, *work[:1]], key=lambda finding: _merit(facts, finding), reverse=True)):
        return tuple(_finished(finding, Strength.POSSIBLE) for finding in found)
    first, least = parts[0], max(facts.shortfall, _size(parts[0]) // 4)
    also = [one for one in (*parts[1:], *work[1:]) if _size(one) >= least and _says_more(facts, one)]
    is_most = first.unneeded or 2 * _size(first) >= facts.requested + facts.rise
    ranked = [_finished(first, Strength.CERTAIN if is_most else Strength.LIKELY), *map(_finished, also)]
    return tuple(ranked[:_MOST_FINDINGS])


def _ask_each(facts: Facts) -> Iterator[Finding]:
    for cause in cause_ids():
        with contained(f"Judging {cause}"):
            if finding := load_cause(cause).judge(facts):
                yield finding


def _is_work(facts: Facts, finding: Finding) -> bool:
    """A list that grows inside a library is part of the call's work, and one of the user's is not."""
    if finding.cause == "growing-container":
        return bool(facts.growth and facts.growth.owner and not facts.gathered)
    return finding.cause in (*_SPECIFIC, *_GENERAL)


def _of_work(facts: Facts, found: list[Finding]) -> list[Finding]:
    """The specific causes that explain enough of the work or, if there are none, a general one."""

    def explains(size: int) -> bool:
        is_the_request = size >= facts.requested > 0 and not facts.is_last_straw(facts.requested)
        return size >= facts.shortfall and (3 * size >= facts.work or is_the_request)

    by_cause = {one.cause: one for one in found if one.cause == "call-workspace" or explains(_size(one))}
    if facts.call and facts.call.options and facts.call.options.are_the_reason:
        chosen = ["densified" if "densified" in by_cause else "call-workspace"]  # both are about that very option
    else:
        chosen = [one for one in _SPECIFIC if one in by_cause] or [one for one in _GENERAL if one in by_cause][:1]
    return [*(_with_row(facts, by_cause[cause]) for cause in chosen[:1]), *(by_cause[cause] for cause in chosen[1:])]


def _size(finding: Finding) -> int:
    return finding.bytes or 0


def _merit(facts: Facts, finding: Finding) -> tuple[bool, bool, int]:
    """The cause that stands for the call's work counts with all of it."""
    size = max(_size(finding), facts.work) if _is_work(facts, finding) else _size(finding)
    return finding.unneeded, size >= facts.shortfall, size


def _says_more(facts: Facts, finding: Finding) -> bool:
    """That a call needs memory is no news beside another cause, unless the arguments that size it are known."""
    return finding.cause != "call-workspace" or bool(facts.call and facts.call.options)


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


def _finished(finding: Finding, strength: Strength = Strength.LIKELY) -> Finding:
    return replace(finding, culprits=tuple(dict.fromkeys(finding.culprits))[:_MOST_CULPRITS], strength=strength)
