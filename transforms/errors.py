"""The two ways in which a transform says no."""


class SetupError(ValueError):
    """A transform was configured wrongly. Raised at construction, with a message fit to show a user."""


class BadImage(ValueError):
    """One image cannot be processed. The message becomes the reason of its reject."""
