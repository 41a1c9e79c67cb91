"""Checkpoints a training step whose batch is one row already, or runs it in bfloat16."""

from collections.abc import Iterator

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Advice, Fix
from nbmem.repair.batches.choices import step_remedies


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix | Advice]:
    if facts.batch and facts.batch.rows == 1:
        yield from step_remedies(scene)
