"""Hooks on the allocators of Python, numpy and torch, which refuse a single request that cannot fit."""
