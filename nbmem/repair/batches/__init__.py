"""The changes that make one step of a loop over batches fit."""
