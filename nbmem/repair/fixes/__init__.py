"""One module for each cause that has fixes, named like it, with `remedies(scene, facts) -> Iterator[Fix | Advice]`.

It may raise `UnsafeEdit`. If it has yielded nothing, the cause's own advice stands.
"""
