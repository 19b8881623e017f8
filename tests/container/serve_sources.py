"""Runs in the `sources` container: serves the simulated sources over TLS to the other containers."""

import ssl
from functools import partial
from http.server import ThreadingHTTPServer

from windvane.demo.server import RequestHandler, SimulatedSources
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import utc_now

if __name__ == "__main__":
    sources = SimulatedSources([find_airport(icao) for icao in ("LPMA", "LPPS", "LPPT")], utc_now)
    server = ThreadingHTTPServer(("0.0.0.0", 8443), partial(RequestHandler, sources))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/sources/server.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    print("Listening")
    server.serve_forever()
