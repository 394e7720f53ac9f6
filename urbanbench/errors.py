"""The error that users are meant to see."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the fix."""


class RunFailed(UserError):
    """The one run that a command needed has failed."""


def unknown(kind: str, name: str, known: Iterable[str], note: str = "") -> UserError:
    """The error for a name that does not exist, with the nearest one that does."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    suggestion = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return UserError(
        f"Unknown {kind} '{name}'.{suggestion} Choose from: {', '.join(choices) or '(none)'}. {note}".rstrip()
    )


def describe(error: BaseException) -> str:
    """An exception as one line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, UserError) else f"{type(error).__name__}: {text}".removesuffix(": ")
