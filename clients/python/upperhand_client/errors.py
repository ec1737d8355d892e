"""Why a call failed."""


class UpperhandError(Exception):
    """A call to the service failed."""


class Refused(UpperhandError):
    """The service will not take this call, so sending it again would not help."""

    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status


class Unavailable(UpperhandError):
    """The service did not answer in time, or cannot do the work just now."""

    def __init__(self, reason: str, may_have_arrived: bool = True) -> None:
        super().__init__(reason)
        self.may_have_arrived = may_have_arrived
