"""Failures that a person can mend. The command line prints them as one line, with no traceback."""


class UpperhandError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 1
    advice = ""
    """What the command line adds to the message."""


class BadInput(UpperhandError):
    """A file, an argument or the configuration is wrong."""

    exit_status = 2


class NotFound(BadInput):
    """The experiment or arm that was named does not exist."""


class Conflict(BadInput):
    """The change is well formed, but the experiment is in no state to take it."""


class Unreachable(UpperhandError):
    """A server does not answer, or refuses us."""


class NoServer(Unreachable):
    """Nothing at a server's address takes a connection."""

    advice = "; to work with no servers of your own, run `upperhand dev`"
