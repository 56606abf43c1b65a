"""The one exception that users are meant to see."""


class UserError(Exception):
    """A problem that the user can fix. The message is one line that names the cause."""


def install_hint(*extras: str) -> str:
    """No package index has zeek-bridge, so asking one for it by name could fetch a stranger's package."""
    return f"in zeek-bridge's source folder, run pip install '.[{','.join(extras)}]'"
