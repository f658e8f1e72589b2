"""Keeps a process from reaching anything but loopback."""

import ipaddress
import socket

import grpc

_CHANNELS = ("secure_channel", "insecure_channel")


class OutsideCall(BaseException):
    """Not an Exception, which a client would catch and retry."""


def is_loopback(host):
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def allow_only_loopback(patch):
    """Through `patch(owner, name, value)`, stops look-ups and connections before they are made.

    Returns the list of the hosts that were refused, since a thread would swallow the exception.
    """
    refused = []

    def guard(owner, name, host_of):
        original = getattr(owner, name)

        def guarded(*arguments, **keywords):
            if not is_loopback(host := host_of(*arguments, **keywords)):
                refused.append(host)
                raise OutsideCall(host)
            return original(*arguments, **keywords)

        patch(owner, name, guarded)

    def peer(connection, *rest):
        return "localhost" if connection.family == socket.AF_UNIX else rest[-1][0]

    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
        guard(socket, name, lambda host, *_, **__: host)
    for name in ("connect", "connect_ex", "sendto"):
        guard(socket.socket, name, peer)
    for name in _CHANNELS:  # gRPC has sockets of its own.
        guard(grpc, name, lambda target, *_, **__: target.rpartition(":")[0])
    return refused
