"""Change an option of a Hugging Face Trainer, and what it had copied from it. Its model and optimizer stay."""

import weakref
from typing import Any

from nbmem.errors import Refusal
from nbmem.holders.passive import is_a, resolve
from nbmem.repair.context import ActionContext, Undo

_TRAINER = "transformers.trainer.Trainer"


def apply(context: ActionContext, target: str, option: str, value: object) -> Undo:
    """The target may also be the arguments alone, where the failed statement makes its own trainer."""
    owner = resolve(target, context.shell.namespace)
    if not is_a(owner, _TRAINER, "transformers.training_args.TrainingArguments"):
        raise Refusal(f"`{target}` is no longer a Trainer; run the cell again.")
    before, reference = _set(owner, option, value), weakref.ref(owner)

    def undo() -> None:
        if (present := reference()) is not None:
            _set(present, option, before)

    return undo


def _set(owner: Any, option: str, value: object) -> object:
    arguments = owner.args if is_a(owner, _TRAINER) else owner
    before = getattr(arguments, option)
    setattr(arguments, option, value)
    if owner is not arguments:
        owner._train_batch_size = arguments.train_batch_size
        vars(owner).pop("_eval_dataloaders", None)
    return before
