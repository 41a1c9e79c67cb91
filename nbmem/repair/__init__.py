"""Fixes: plan what one will do, apply it, and take it back."""
