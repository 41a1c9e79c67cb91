"""The one owner of state: the history, the cells, the incident, what can be undone, and the lock on fixes."""

from nbmem.session.listener import Listener, Request
from nbmem.session.mender import Mender
from nbmem.session.session import Session, may_be_memory

__all__ = ["Listener", "Mender", "Request", "Session", "may_be_memory"]
