"""What the failed statement had done, and how to take that back before it runs again."""
