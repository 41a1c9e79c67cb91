"""Finds what can move out of the way, and moves it: GPU to CPU, host to disk, and back."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # what is being done, bytes done, bytes in all
