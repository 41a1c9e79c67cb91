"""Captures the evidence once, while the failure's frames are still there."""

import ast
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import FrameType

from nbmem.diagnose.errors.confirm import is_backed
from nbmem.diagnose.errors.parse import Failure, Suspect, suspect
from nbmem.diagnose.evidence import EarlierError, Evidence, Frame
from nbmem.diagnose.frames import capture_frames
from nbmem.guard import Stop
from nbmem.holders.catalog import describe
from nbmem.holders.passive import MISSING, ancestors, class_module, class_name, resolve
from nbmem.probes import Probes
from nbmem.profile.breakdown import split_device, take_account
from nbmem.profile.holders import scan_shell
from nbmem.profile.statement_state import StatementState
from nbmem.records import Account, Holders, Profile
from nbmem.shell import Shell
from nbmem.source.hooks import registered_hooks
from nbmem.source.names import last_name, reached, words
from nbmem.source.notebook import Notebook

_MOST_VARIABLES = 5000
_GRAD_OFF = ("no_grad", "inference_mode")


@dataclass(frozen=True)
class Live:
    """What a cause's `collect` may look at. Nothing that it returns may refer to these objects."""

    evidence: Evidence
    error: BaseException
    frames: tuple[tuple[Frame, FrameType], ...]  # the kernel's own, outermost first
    namespace: Mapping[str, object]
    shell: Shell
    spill_folder: str | None

    def resolve(self, expression: str | ast.expr, frame: Frame | None = None) -> object:
        """A name, attribute or key as that frame, or else the notebook, sees it; MISSING if it cannot be told."""
        live = next((live for plain, live in self.frames if plain is frame), None)
        return resolve(expression, live.f_locals, live.f_globals) if live else resolve(expression, self.namespace)


@dataclass(frozen=True)
class Circumstances:
    """What the session knows of the run that failed."""

    profile: Profile
    state: StatementState
    steps: Mapping[tuple[str, int], int]
    earlier_error: EarlierError | None
    stop: Stop | None
    spill_folder: str | None = None
    reserve: int = 0


def capture(error: BaseException, run: Circumstances, shell: Shell, notebook: Notebook, probes: Probes) -> Live | None:
    """None when the error is not about memory."""
    if (found := _stopped(error, run.stop) if run.stop else suspect(error)) is None:
        return None
    pairs = capture_frames(error, found.error, run.profile.cell, notebook)
    frames = tuple(frame for frame, _ in pairs)
    if found.failure.needs and not is_backed(found.failure, frames, take_account(probes, Holders()), run.profile):
        return None
    holders = scan_shell(shell, notebook.cells, error)
    account = take_account(probes, holders)
    failure = _placed(found.failure, account)
    variables = shell.variables()
    own_module = next((one for one in frames if one.cell == run.profile.cell and one.function == "<module>"), None)
    evidence = Evidence(
        failure=failure,
        cell=run.profile.cell,
        cells=notebook.cells,
        frames=frames,
        variables={name: describe(variables[name]) for name in list(variables)[-_MOST_VARIABLES:]},
        holders=holders,
        account=_with_stated_device(account, failure, holders),
        profile=run.profile,
        grad_enabled=_grad_enabled(pairs),
        at_start=run.state.values,
        drift=run.state.drift(own_module.filename if own_module else None),
        earlier_error=run.earlier_error,
        stop=run.stop,
        reserve=run.reserve,
    )
    evidence = replace(evidence, uses=_uses(evidence, variables), optimizer_steps=_steps(evidence, run, notebook))
    own_frames = tuple((frame, live) for frame, live in pairs if live)
    return Live(evidence, error, own_frames, shell.namespace, shell, run.spill_folder)


def _stopped(error: BaseException, stop: Stop) -> Suspect:
    failure, cause = suspect(error) or Suspect(Failure("host"), error)
    requested = failure.requested or stop.requested
    in_worker = failure.in_worker or bool(stop.ended_workers)
    return Suspect(
        replace(failure, form="stopped", needs="", certain=True, requested=requested, in_worker=in_worker), cause
    )


def _placed(failure: Failure, account: Account) -> Failure:
    """Many GPU errors do not name their device; take the fullest of those in use."""
    in_use = [device for device in account.devices if device.reserved or device.pools]
    if failure.resource != "gpu" or failure.stated or not in_use:
        return failure
    return replace(failure, place=min(in_use, key=lambda device: device.free or 0).name)


def _with_stated_device(account: Account, failure: Failure, holders: Holders) -> Account:
    """Where the driver cannot be asked, or does not know this process, the error's own figures stand in."""
    stated, device = failure.stated, account.device(failure.place)
    if stated is None:
        return account
    if device is not None and device.used != device.reserved:
        stated = replace(device, cap=device.cap or stated.cap, own=device.own or stated.own)
        if device.own is None and stated.own is not None:
            pids = {process.pid for process in failure.stated.others} if failure.stated else set()
            stated = replace(stated, others=tuple(process for process in device.others if process.pid in pids))
    others = tuple(other for other in account.devices if other is not device)
    return replace(account, devices=(split_device(stated, holders.at(stated.name)), *others))


def _grad_enabled(pairs: list[tuple[Frame, FrameType | None]]) -> bool | None:
    """The `with` blocks have exited by now, so the mode is read from what the frames were inside."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    enabled = bool(torch.is_grad_enabled())
    for frame, live in pairs:
        for setting in _grad_settings(frame, live):
            enabled = setting
    return enabled


def _grad_settings(frame: Frame, live: FrameType | None) -> Iterator[bool]:
    if live and frame.function in ("decorate_context", "generator_context"):
        context = getattr(live.f_locals.get("ctx_factory"), "__self__", None)
        if (name := class_name(type(context))) in (*_GRAD_OFF, "enable_grad"):
            yield name == "enable_grad"
    if (parsed := frame.parsed) and (node := frame.node):
        for block in reversed(list(parsed.ancestors(node))):
            for item in block.items if isinstance(block, ast.With) else ():
                name, arguments = last_name(item.context_expr), getattr(item.context_expr, "args", [])
                if name in (*_GRAD_OFF, "enable_grad"):
                    yield name == "enable_grad"
                elif name == "set_grad_enabled" and arguments and live:
                    mode = resolve(arguments[0], live.f_locals, live.f_globals)
                    # Where the mode is an expression, a tensor with a graph shows what it came to.
                    yield (
                        mode is True if mode is not MISSING else any(value.has_graph for value in frame.values.values())
                    )


def _uses(evidence: Evidence, variables: Mapping[str, object]) -> frozenset[str]:
    site = evidence.site
    rest = site.parsed.tree.body[site.parsed.tree.body.index(site.statement) :] if site else []
    opaque = (
        [evidence.cell.source]
        if site is None
        else [site.parsed.text(node) for node in rest if site.parsed.is_magic(node)]
    )
    known = {frame.function for frame in evidence.user_frames}.union(*map(words, opaque))
    runs_a_model = any(value.kind == "model" for frame in evidence.frames for value in frame.values.values())
    hooks = [hook for _, hook in registered_hooks(evidence.cells)] if runs_a_model else []
    while True:
        names = set(reached(evidence.cells, [*rest, *hooks], known))
        # An object's methods can read globals too.
        classes = {
            class_name(cls)
            for name in names & variables.keys()
            for cls in ancestors(type(variables[name]))
            if class_module(cls) == "__main__"
        }
        if classes <= known:
            return frozenset(names)
        known |= classes


def _steps(evidence: Evidence, run: Circumstances, notebook: Notebook) -> int:
    if evidence.site is None:
        return sum(run.steps.values())
    statement, total = evidence.site.statement, 0
    for (filename, line), steps in run.steps.items():
        origin = notebook.origin(filename, "<module>", line)
        if origin is None or statement.lineno <= origin.line(line) <= (statement.end_lineno or 0):
            total += steps
    return total
