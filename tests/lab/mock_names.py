"""On loopback, a name server for which every name is 127.0.0.1, and a web server that writes each POST's path to a file.

usage: mock_names.py FILE

The file is made once both listen.
"""

import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

TYPE_A = b"\0\1"
# A pointer to the question's name, type A, class IN, 60 seconds to live, and four bytes of address.
LOOPBACK_RECORD = b"\xc0\x0c" + TYPE_A + b"\0\1\0\0\0\x3c\0\4" + socket.inet_aton("127.0.0.1")


def answer_names(server):
    while True:
        query, client = server.recvfrom(512)
        question = query[12 : query.index(b"\0", 12) + 5]
        records = [LOOPBACK_RECORD] if question[-4:-2] == TYPE_A else []
        head = query[:2] + b"\x81\x80\0\1" + len(records).to_bytes(2, "big") + bytes(4)
        server.sendto(head + question + b"".join(records), client)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        print(self.path, file=posts, flush=True)
        self.send_response_only(204)
        self.end_headers()


names = socket.socket(type=socket.SOCK_DGRAM)
names.bind(("127.0.0.1", 53))
threading.Thread(target=answer_names, args=[names], daemon=True).start()
web = HTTPServer(("127.0.0.1", 80), Receiver)
with open(sys.argv[1], "w") as posts:
    web.serve_forever()
