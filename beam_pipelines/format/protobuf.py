"""Classes of protobuf messages, built when needed: generated code is tied to a version, and may clash."""

from __future__ import annotations

import functools
import re
from typing import Any


@functools.cache
def message_class(schema: str, syntax: str = "proto2") -> Any:
    """The class of the first message in `schema`.

    A message is written as in a `.proto` file, and `oneof` before a field makes it part of the oneof `kind`.
    """
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="own.proto", syntax=syntax)
    for title, body in re.findall(r"(\w+) {(.*?)}", schema, re.DOTALL):
        message = file.message_type.add(name=title, oneof_decl=[{"name": "kind"}] * ("oneof " in body))
        for rule, type, name, number in re.findall(r"(?:(\w+) )?(\w+) (\w+) = (\d+);", body):
            message.field.add(
                name=name,
                number=int(number),
                label="LABEL_REPEATED" if rule == "repeated" else "LABEL_OPTIONAL",
                oneof_index=0 if rule == "oneof" else None,
                **{"type": f"TYPE_{type.upper()}"} if type.islower() else {"type_name": type},
            )
    return message_factory.GetMessages([file])[file.message_type[0].name]
