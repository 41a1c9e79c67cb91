"""Fixes: plan what one will do, apply it, and take it back."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # what is being done, bytes done, bytes in all
