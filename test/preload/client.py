"""`client.py SOCKET COMMAND ...` has server.py run a command on this process's streams."""

import json
import os
import socket
import sys

with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(sys.argv[1])
    socket.send_fds(connection, [json.dumps([os.getcwd(), sys.argv[2:]]).encode()], [0, 1, 2])
    status = connection.recv(1)
if not status:
    sys.exit(f"{sys.argv[2]} crashed")
sys.exit(status[0])
