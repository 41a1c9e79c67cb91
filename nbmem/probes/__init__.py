"""Readings of the host and of devices. They decide nothing, and import no framework that the user has not."""
