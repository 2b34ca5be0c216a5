"""Runs commands in forks of one process that has imported them, which saves most of a RUN line's time.

It listens on the socket that it is given, and ends when its standard input does.
"""

import gc
import json
import os
import pkgutil
import socket
import socketserver
import sys
import threading
import traceback
from importlib import import_module
from importlib.metadata import entry_points

import xtir

COMMANDS = {name: entry_points(group="console_scripts")[name].load() for name in ("xtir-opt", "filecheck")}


def run(arguments):
    sys.argv = arguments
    try:
        status = COMMANDS[arguments[0]]()
    except SystemExit as exit:
        status = exit.code
    except Exception:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    return status or 0


class Command(socketserver.BaseRequestHandler):
    def handle(self):
        message, streams, _, _ = socket.recv_fds(self.request, 1 << 16, 3)
        folder, arguments = json.loads(message)
        os.chdir(folder)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        # The old objects remember what kind of file they were opened on.
        sys.stdin = os.fdopen(0, closefd=False)
        sys.stdout = os.fdopen(1, "w", closefd=False)
        sys.stderr = os.fdopen(2, "w", errors="backslashreplace", closefd=False)
        self.request.sendall(bytes([run(arguments)]))


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    request_queue_size = max_children = 1024


def exit_with_parent():
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    server = Server(sys.argv[1], Command)
    gc.set_threshold(200_000)
    for module in pkgutil.walk_packages(xtir.__path__, "xtir."):
        import_module(module.name)
    gc.freeze()
    threading.Thread(target=exit_with_parent, daemon=True).start()
    print("ready", flush=True)
    server.serve_forever()
