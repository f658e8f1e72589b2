"""Models whose output is stored beside each image. Importing this loads neither Beam nor a framework."""

from transforms.teachers.teacher import Teacher

__all__ = ["Teacher"]
