"""The arrays, tables and lists around a failure: their shapes, and how they were being combined or fed."""
