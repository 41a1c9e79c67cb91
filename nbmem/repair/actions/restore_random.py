"""Put the generators of `random`, numpy and torch's CPU back as the failed statement found them."""

from nbmem.repair.context import ActionContext


def apply(context: ActionContext) -> None:
    context.state.restore_random_states()
