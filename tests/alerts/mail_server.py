"""A loopback SMTP server that refuses chosen recipients."""

import email
import re
from collections import defaultdict
from contextlib import contextmanager
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread


class _Handler(StreamRequestHandler):
    def handle(self):
        recipients = []
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            command, status = line[:4].upper(), 250
            if command == b"MAIL":
                recipients = []
            elif command == b"RCPT":
                address = re.search(rb"<(.*)>", line)[1].decode()
                if (status := next(self.server.statuses.get(address, iter(())), 250)) == 250:
                    recipients.append(address)
            elif command == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                message = email.message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n")))
                for address in recipients:
                    self.server.mailboxes[address].append(message)
            self.wfile.write(b"%d done\r\n" % (221 if command == b"QUIT" else status))


@contextmanager
def run_mail_server():
    """Yield a server with an Apprise `url`, and `mailboxes` and iterators of `statuses` by address."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads, server.mailboxes, server.statuses = True, defaultdict(list), {}
        server.url = f"mailto://127.0.0.1:{server.server_address[1]}?smtp=127.0.0.1&from=wind@air.example"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
