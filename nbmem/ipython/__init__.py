"""nbmem as IPython sees it: events, magics, options, and what is shown in the front end."""
