"""The process that watches the kernel from outside, where no GIL can hold it up. It runs on Linux only.

It has to stay small, so of the rest of nbmem it imports only `units` and three of the `probes`.
The kernel imports the parts that both sides share, such as `shared_state` and `rules`.
"""
