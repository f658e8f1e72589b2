"""The former place of `locate`."""

from transforms.teachers.files import locate

__all__ = ["locate"]
