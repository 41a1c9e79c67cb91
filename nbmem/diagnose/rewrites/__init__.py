"""The edits that fixes make to cells."""
