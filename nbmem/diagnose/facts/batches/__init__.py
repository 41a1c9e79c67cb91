"""The batch behind a failure: where its size is written, what a row of it costs, and how many rows fit."""
