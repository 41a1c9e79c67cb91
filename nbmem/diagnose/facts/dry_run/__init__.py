"""Running a step on a few rows of its batch, to learn what a row costs and whether rows affect each other."""
