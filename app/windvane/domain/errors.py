"""The base classes of the project's errors."""


class WindvaneError(ValueError):
    """An invalid input, setting or source, with a message for the user.

    Commands print only the message. Any other exception is a bug, and keeps its traceback.
    """


class UserFileError(WindvaneError):
    """A user's file cannot be read, or is ambiguous."""


class StorageError(WindvaneError):
    pass


class CorruptDataError(StorageError):
    def __init__(self, what: str) -> None:
        super().__init__(f"The store holds damaged data: {what}.")
