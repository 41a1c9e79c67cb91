"""Asks every cause, and ranks the answers."""

from collections.abc import Iterable
from dataclasses import replace

from nbmem.diagnose.capture import Live
from nbmem.diagnose.causes import cause_ids, load_cause
from nbmem.diagnose.evidence import Evidence
from nbmem.errors import contained
from nbmem.records import EFFECTS, Finding, Strength

_MOST_FINDINGS = 4
_MOST_CULPRITS = 5


def collect_facts(live: Live) -> Evidence:
    facts = {}
    for cause in cause_ids():
        with contained(f"Collecting evidence for {cause}"):
            if (collect := getattr(load_cause(cause), "collect", None)) and (found := collect(live)) is not None:
                facts[cause] = found
    return replace(live.evidence, facts=facts)


def judge_all(evidence: Evidence) -> list[Finding]:
    findings = []
    for cause in cause_ids():
        with contained(f"Judging {cause}"):
            if finding := load_cause(cause).judge(evidence):
                findings.append(replace(finding, culprits=tuple(dict.fromkeys(finding.culprits))[:_MOST_CULPRITS]))
    return [finding for finding in findings if finding.cause != "unknown"] or findings


def ranked(findings: Iterable[Finding], evidence: Evidence) -> tuple[Finding, ...]:
    """By strength of evidence, then by whether a fix frees enough, then by the mildest effect of such a fix."""

    def merit(finding: Finding) -> tuple[int, bool, int, int]:
        enough = [fix for fix in finding.fixes if fix.frees is None or fix.frees >= (evidence.shortfall or 0)]
        effect = min((EFFECTS.index(fix.effect) for fix in enough if fix.automatic), default=len(EFFECTS))
        return finding.strength, bool(enough), -effect, finding.bytes or 0

    best_first = sorted(findings, key=merit, reverse=True)
    mistakes = [finding for finding in best_first if finding.explains_size and finding.strength >= Strength.LIKELY]
    return tuple(mistakes or best_first)[:_MOST_FINDINGS]
