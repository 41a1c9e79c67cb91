"""Readings become profiles: a cell's peaks, its timeline and its lines, the history, and the whole account."""
