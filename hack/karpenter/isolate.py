"""Runs a program in a network namespace of its own, joined to the host's loopback by a few ports.

Karpenter listens on every interface and has no setting against it. In here it has only a private
loopback, so it can neither be reached from the network nor call a real cloud.

Usage: isolate.py FOLDER PORTS COMMAND...
  FOLDER  a private folder, for the sockets that cross the namespace
  PORTS   JSON: {"outgoing": [port, ...], "incoming": [[host port, inner port], ...]}
"""

import contextlib
import fcntl
import json
import os
import socket
import struct
import sys
import threading

SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def family_of(address):
    return socket.AF_UNIX if isinstance(address, str) else socket.AF_INET


def loopback(port):
    return ("127.0.0.1", port)


def in_background(work, *args):
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def copy(source, target):
    with contextlib.suppress(OSError):
        if target.family == socket.AF_INET:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def join(client, address):
    with client, socket.socket(family_of(address)) as server, contextlib.suppress(OSError):
        server.connect(address)
        answers = in_background(copy, server, client)
        copy(client, server)
        answers.join()


def serve(listener, address):
    while True:
        client, _ = listener.accept()
        in_background(join, client, address)


def start_relay(routes):
    """Forks a process that forwards each (from, to) pair, and ends when this one does."""
    listeners = [(socket.create_server(source, family=family_of(source)), to) for source, to in routes]
    watched, held = os.pipe()
    if os.fork() == 0:
        os.close(held)
        for listener, to in listeners:
            in_background(serve, listener, to)
        os.read(watched, 1)
        os._exit(0)
    os.set_inheritable(held, True)


def enter_namespace():
    try:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        sys.exit(f"the real Karpenter needs unprivileged user and network namespaces: {error}")


def main(folder, ports, *command):
    ports = json.loads(ports)
    # Relative names keep within the length limit of a socket's path.
    os.chdir(folder)
    outside = [(f"out-{port}", loopback(port)) for port in ports["outgoing"]]
    inside = [(loopback(port), f"out-{port}") for port in ports["outgoing"]]
    for host_port, inner_port in ports["incoming"]:
        outside.append((loopback(host_port), f"in-{inner_port}"))
        inside.append((f"in-{inner_port}", loopback(inner_port)))

    start_relay(outside)
    enter_namespace()
    start_relay(inside)
    os.execv(command[0], command)


main(*sys.argv[1:])
