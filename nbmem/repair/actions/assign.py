"""Set a variable, key or attribute of a live object to the value of an expression."""

from nbmem.errors import Refusal
from nbmem.holders.passive import MISSING, resolve
from nbmem.repair.context import ActionContext, Undo, is_light


def apply(context: ActionContext, target: str, value: str) -> Undo:
    namespace = context.shell.namespace
    if (old := resolve(target, namespace)) is MISSING:
        raise Refusal(f"`{target}` is gone since the failure; run the cell again.")
    kept = [old] if is_light(old) else []
    del old
    context.run(f"{target} = {value}")

    def undo() -> str | None:
        if not kept:
            return f"The earlier value of `{target}` was too large to keep."
        if target.isidentifier():
            namespace[target] = kept[0]
        else:
            exec(f"{target} = _nbmem_value", namespace, {"_nbmem_value": kept[0]})
        return None

    return undo
