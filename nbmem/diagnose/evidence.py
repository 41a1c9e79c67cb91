"""All that is known of a failure, as plain data, so that causes can be judged without the live objects."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from nbmem.diagnose.errors.parse import Failure
from nbmem.guard import Stop, margin
from nbmem.profile.snapshot import StateChanges
from nbmem.records import Account, Cell, DeviceAccount, Holders, Profile, Value
from nbmem.source.names import Site
from nbmem.source.parsing import ParsedCell, Span, parse

F = TypeVar("F")


@dataclass(frozen=True)
class Frame:
    filename: str
    function: str
    line: int  # as in the editor, for a cell
    text: str
    module: str = ""  # "torch.nn.modules.linear"; empty for a worker's frame
    cell: Cell | None = None  # None outside the notebook, where nothing may be edited
    span: Span | None = None  # of what the frame was evaluating
    is_users: bool = False  # in a cell, or in a file that no package installed
    in_worker: bool = False  # it arrived as text, so it has no span and no values
    # Locals by name. For the user's frames also each name, attribute and key that the function, or the
    # top-level statement, mentions, under its `ast.unparse`: "cfg['batch_size']", "self.model".
    values: Mapping[str, Value] = field(default_factory=dict)

    @property
    def parsed(self) -> ParsedCell | None:
        return parse(self.cell) if self.cell else None

    @property
    def node(self) -> ast.stmt | ast.expr | None:
        """What the frame was evaluating or, without a span, the statement on its line."""
        if (parsed := self.parsed) is None:
            return None
        return (self.span and parsed.node_at(self.span)) or parsed.statement_at(self.line)

    @property
    def statement(self) -> ast.stmt | None:
        parsed, node = self.parsed, self.node
        return parsed.enclosing(node, ast.stmt) if parsed and node else None

    @property
    def operands(self) -> dict[str, Value]:
        """The values that the failing expression names."""
        inside = (ast.unparse(node) for node in ast.walk(self.node or ast.Pass()) if isinstance(node, ast.expr))
        return {text: self.values[text] for text in inside if text in self.values}

    def value(self, expression: ast.expr) -> Value | None:
        return self.values.get(ast.unparse(expression))


@dataclass(frozen=True)
class EarlierError:
    """An error before this one, whose traceback IPython kept all through the failed cell."""

    type: str
    cell: Cell
    holders: Holders  # what only its frames held


@dataclass(frozen=True)
class Evidence:
    failure: Failure
    cell: Cell
    cells: tuple[Cell, ...]  # the notebook, in the order in which it ran
    frames: tuple[Frame, ...]  # outermost first; a worker's come last
    variables: Mapping[str, Value]
    holders: Holders  # those of the failure's frames have the origin "frame"
    account: Account
    profile: Profile
    uses: frozenset[str] = frozenset()  # the globals that the rest of the cell may read, also through functions
    grad_enabled: bool | None = None  # at the failing line; None without torch
    optimizer_steps: int = 0  # that the failed top-level statement made
    at_start: Mapping[str, int | float] = field(default_factory=dict)  # "seen", "len(preds)" as the cell began
    drift: StateChanges = field(default_factory=StateChanges)
    earlier_error: EarlierError | None = None
    stop: Stop | None = None
    reserve: int = 0  # the address space that nbmem held until the failure, and gave up for the diagnosis
    facts: Mapping[str, Any] = field(default_factory=dict)  # what each cause's `collect` found, by its id

    def fact(self, kind: type[F]) -> F | None:
        """What a cause's `collect` returned, by its type."""
        return next((fact for fact in self.facts.values() if isinstance(fact, kind)), None)

    @property
    def place(self) -> str:
        return self.failure.place

    @property
    def device(self) -> DeviceAccount | None:
        return self.account.device(self.place)

    @property
    def held(self) -> Holders:
        """The holders in the place that ran out."""
        return self.holders.at(self.place)

    @property
    def total(self) -> int | None:
        if self.failure.resource == "gpu":
            return (self.device.cap or self.device.total) if self.device else None
        limit = self.account.host.shared if self.failure.resource == "shared-memory" else self.account.host.limit
        return limit.total if limit else None

    @property
    def free(self) -> int | None:
        """What could still be allocated, as near the moment of failure as is known."""
        if self.failure.resource == "gpu":
            device = self.failure.stated or self.device
            return device.free if device else None
        if self.failure.resource == "shared-memory":
            return self.account.host.shared.free if self.account.host.shared else None
        limit = self.stop.limit if self.stop else self.account.host.limit
        return max(0, limit.free - margin(limit))

    @property
    def shortfall(self) -> int | None:
        """How much more room the failed request needed. Later requests may need more still."""
        if self.failure.requested is None or self.free is None:
            return None
        return max(0, self.failure.requested - self.free)

    @property
    def room(self) -> int | None:
        """What the failed statement will have to work in when it runs again, with its frames released."""
        in_frames = self.held.in_frames()
        if self.failure.resource == "gpu":
            return (
                None
                if not self.device or self.device.free is None
                else self.device.free + self.device.cache + in_frames
            )
        limit = self.account.host.limit
        return max(0, limit.free - margin(limit)) + in_frames

    @property
    def user_frames(self) -> list[Frame]:
        return [frame for frame in self.frames if frame.is_users]

    @property
    def nearest(self) -> Frame | None:
        """The user's innermost frame."""
        return next(reversed(self.user_frames), None)

    @cached_property
    def site(self) -> Site | None:
        """The top-level statement that failed, where a fix resumes; None if it cannot be told."""
        if (parsed := parse(self.cell)) is None:
            return None
        frame = next((one for one in self.frames if one.cell == self.cell and one.function == "<module>"), None)
        if frame is not None and frame.span and frame.node:
            return Site(parsed, parsed.top_level(frame.node))
        if frame is not None:
            candidates = [node for node in parsed.tree.body if node.lineno <= frame.line <= (node.end_lineno or 0)]
        else:
            candidates = [node for node in parsed.tree.body if parsed.text(node).startswith("%run")] or parsed.tree.body
        return Site(parsed, candidates[0]) if len(candidates) == 1 else None

    def spell(self, dotted: str) -> tuple[str, str]:
        """`numpy.float32` in the user's own aliases, and the import that it needs, if any: `("np.float32", "")`."""
        aliases = {str(value.literal): name for name, value in self.variables.items() if value.kind == "module"}
        module = dotted
        while module:
            if module in aliases:
                return aliases[module] + dotted[len(module) :], ""
            module = module.rpartition(".")[0]
        module, _, name = dotted.rpartition(".")
        if module.partition(".")[0] not in self.variables:
            return dotted, f"import {module}"
        alias = module.replace(".", "_") + "_"
        return f"{alias}.{name}", f"import {module} as {alias}"
