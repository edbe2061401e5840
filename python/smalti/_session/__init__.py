"""Starts Smalti in a process, shows findings as they come, and reports at exit."""
