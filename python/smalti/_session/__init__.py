"""Starts Smalti in a process, shows findings as they come, and reports at exit."""

from smalti._session.lifecycle import Session

session = Session()  # There is one, since it patches JAX and owns the exit status.
