"""Why shared pools cannot be used, and what to do about it."""

from ..._errors import PermitsError


class SharedError(PermitsError):
    def __init__(self, cause: str, fix: str, *, may_pass: bool = False) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix
        self.may_pass = may_pass
        """False if someone must mend it, so that there is no point in waiting."""

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"
