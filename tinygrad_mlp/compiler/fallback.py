"""What a user is told when a call runs eagerly."""


class EagerWarning(UserWarning):
    """A function that was meant to be compiled runs eagerly: rightly, but slowly."""
