"""Cells as text and syntax: parsing around magics, following names, and edits that keep the user's formatting."""
