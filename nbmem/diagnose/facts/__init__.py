"""What is measured of a failure. Each module searches the live `Scene` and reports plain data for `Facts`."""
