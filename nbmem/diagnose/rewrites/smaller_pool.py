"""The fix that gives a joblib or concurrent.futures pool fewer workers."""

import ast
from contextlib import suppress

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.workers.pools import Pool
from nbmem.records import Action, Advice, Edit, Fix
from nbmem.source.editing import Editor, UnsafeEdit, keyword
from nbmem.source.parsing import ParsedCell, parse


def smaller_pool(evidence: Evidence, pool: Pool, workers: int, frees: int | None) -> Fix | Advice:
    setting = f"{pool.option}={workers}"
    with suppress(UnsafeEdit):
        edits, actions = _changes(evidence, pool, workers)
        return Fix(
            f"Run `{pool.label}` with `{setting}`",
            "changes-numerics" if pool.draws else "same-results",
            note=f"{'Tasks without a seed of their own draw other numbers. ' if pool.draws else ''}It may be slower.",
            frees=frees,
            edits=edits,
            actions=actions,
            lasting_code="" if edits else setting,
        )
    return Advice(f"Give `{pool.label}` fewer workers.", setting)


def _changes(evidence: Evidence, pool: Pool, workers: int) -> tuple[tuple[Edit, ...], tuple[Action, ...]]:
    parsed = parse(pool.made_at[0]) if pool.made_at else None
    call = parsed.node_at(pool.made_at[1]) if parsed and pool.made_at else None
    target, actions = f"{pool.holder}.n_jobs", []
    if pool.holder and pool.option == "n_jobs":
        actions.append(Action("assign", f"Set `{target}` to {workers}", {"target": target, "value": str(workers)}))
    if parsed is None or not isinstance(call, ast.Call):
        if not actions:
            raise UnsafeEdit("the call that sets the number of workers cannot be told")
        return (), tuple(actions)
    edit = _with_workers(parsed, call, pool.option, workers)
    site = evidence.site
    runs_again = (site and parsed.top_level(call) is site.statement) or (parsed.function_of(call) and not pool.holder)
    if not actions and not runs_again:
        actions.append(_start_again(pool, parsed, call, edit))
    return (edit,), tuple(actions)


def _with_workers(parsed: ParsedCell, call: ast.Call, option: str, workers: int) -> Edit:
    if keyword(call, option) or not call.args:
        return Editor(parsed).set_keyword(call, option, str(workers)).edit()
    if isinstance(call.args[0], ast.Starred):
        raise UnsafeEdit(f"`{option}` may be among the call's * arguments")
    return Editor(parsed).replace(call.args[0], str(workers)).edit()


def _start_again(pool: Pool, parsed: ParsedCell, call: ast.Call, edit: Edit) -> Action:
    """A pool that has lost a worker is broken for good."""
    statement = parsed.top_level(call)
    if not isinstance(statement, ast.Assign) or statement.value is not call:
        raise UnsafeEdit("the pool cannot be made again by itself")
    code = edit.between(parsed.start(statement), parsed.end(statement))
    return Action("run", f"Start `{pool.label}` again", {"code": code})
