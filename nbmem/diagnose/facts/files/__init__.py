"""The files that the failed code was reading: which they are, what they hold, and where they are damaged."""
