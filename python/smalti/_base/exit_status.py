"""The exit statuses of Smalti's commands."""

FINDING = 1
EXCEPTION = 1  # As Python's own.
USAGE = 2
UNSUPPORTED = 3
INTERRUPTED = 130
