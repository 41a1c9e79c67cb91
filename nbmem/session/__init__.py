"""The one owner of state: the history, the cells, the incident, what can be undone, and the lock on fixes."""

from nbmem.session.fix_runner import FixRunner
from nbmem.session.listener import Listener, Request
from nbmem.session.session import Session, may_be_memory

__all__ = ["FixRunner", "Listener", "Request", "Session", "may_be_memory"]
