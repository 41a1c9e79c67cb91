"""The notebook's code at the moment of failure: its scopes, its loops, and what its names stand for."""
