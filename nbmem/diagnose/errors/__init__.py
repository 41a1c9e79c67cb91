"""Whether an error is about memory, and what its text says."""
