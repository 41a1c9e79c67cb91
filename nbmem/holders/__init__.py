"""Who holds which bytes, found without running the user's code, copying data or changing anything."""
