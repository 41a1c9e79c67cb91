"""The whole way from a captured failure to an incident whose fixes are ready to apply."""

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.findings import judge_all, ranked
from nbmem.diagnose.incident import RUN_UNGUARDED, build_incident, offer_unguarded_run
from nbmem.records import Incident
from nbmem.repair.plan import Planner


def explain(evidence: Evidence, notes: tuple[str, ...] = ()) -> Incident:
    planner = Planner(evidence)
    findings = ranked(map(planner.finding, judge_all(evidence)), evidence)
    is_mistake = any(finding.explains_size for finding in findings[:1])
    if evidence.stop and not is_mistake and (unguarded := planner.fix(RUN_UNGUARDED)):
        findings = offer_unguarded_run(findings, unguarded)
    return build_incident(evidence, findings, notes)
