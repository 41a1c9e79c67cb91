"""From a finding to a finished cell: its fixes, their steps, resuming, and undo."""
