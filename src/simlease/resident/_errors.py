"""The errors of `simlease.resident`, with a type for each cause."""


class ResidentError(Exception):
    """`str(error)` names the cause, `hint` the fix, and `code` is stable."""

    code = "RESIDENT_ERROR"

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class UnusableHome(ResidentError):
    """The directory or its socket cannot be made, or is not this user's alone."""

    code = "UNUSABLE_HOME"


class AlreadyRunning(ResidentError):
    """Another server answers its hello or renews its claim. The starter should just exit."""

    code = "ALREADY_RUNNING"

    def __init__(self, pid: int, epoch: int) -> None:
        super().__init__(f"already running with pid {pid} (epoch {epoch})")
        self.pid = pid
        self.epoch = epoch


class StartFailed(ResidentError):
    """No server came up. `code`, `cause` and `hint` are the server's own if it reported them."""

    code = "START_FAILED"

    def __init__(self, cause: str, *, log: str, code: str = code, hint: str = "") -> None:
        super().__init__(f"{cause} (log: {log})", hint=hint)
        self.cause = cause
        self.log = log
        self.code = code
