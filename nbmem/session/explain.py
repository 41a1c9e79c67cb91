"""The whole way from a captured failure to an incident whose fixes are ready to apply."""

from dataclasses import replace

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.findings import judge_all, ranked
from nbmem.diagnose.incident import RUN_UNGUARDED, build_incident
from nbmem.records import Incident
from nbmem.repair.plan import Planner


def explain(evidence: Evidence, notes: tuple[str, ...] = ()) -> Incident:
    planner = Planner(evidence)
    findings = ranked(map(planner.finding, judge_all(evidence)), evidence)
    is_mistake = any(finding.explains_size for finding in findings[:1])
    unguarded = planner.fix(RUN_UNGUARDED) if evidence.stop and not is_mistake else None
    return replace(build_incident(evidence, findings, notes), unguarded=unguarded)
