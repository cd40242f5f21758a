"""Why shared pools cannot be used, and what to do about it."""

from ..._errors import FixableError


class SharedError(FixableError):
    def __init__(self, cause: str, fix: str, *, may_pass: bool = False) -> None:
        super().__init__(cause, fix)
        self.may_pass = may_pass
        """False if someone must mend it, so that there is no point in waiting."""
