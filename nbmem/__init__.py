"""Find out why a notebook cell ran out of memory, and get it to finish."""
