"""DataLoaders and process pools: where they were made, what their workers carry, and how those ended."""
