"""From an error to its causes: recognise it, capture the evidence once, ask every cause, rank the answers."""
