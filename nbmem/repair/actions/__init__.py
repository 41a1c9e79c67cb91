"""The changes to live objects that a fix can make, each a subclass of `Action`."""
