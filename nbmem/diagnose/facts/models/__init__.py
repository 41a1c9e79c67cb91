"""The torch models around a failure: what they weigh, how they were called, and where their gradients go."""
