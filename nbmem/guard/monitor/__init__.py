"""The process that watches the kernel from outside, where no GIL can hold it up. It runs on Linux only.

It has to stay small, so it is started as a package of its own and imports nothing else from nbmem.
The kernel imports the parts that both sides share, such as `shared_state` and `rules`.
"""
