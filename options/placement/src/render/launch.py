"""Starts Placement with nothing but Python's own library, which is all that its images have in common.

    launch.py serve TIMEOUT PORT[=TLS_FOLDER]...
    launch.py placement-manage ARGUMENT...
"""

from __future__ import annotations

import logging
import os
import re
import signal
import socket
import socketserver
import ssl
import sys
import threading
import time
import traceback
from typing import Any, Callable
from wsgiref import simple_server

FOLDER = os.path.dirname(__file__)
CONFIG_FILES = ("placement.conf", "placement.conf.d/custom.conf")
# For each port. Further connections wait in the kernel.
MAX_CONNECTIONS = 256
# Nodes go on sending to a pod for a moment after it was told to stop.
DRAIN_SECONDS = 3
LOG = logging.getLogger("placement.launch")


class Handler(simple_server.WSGIRequestHandler):
    server: Server

    def setup(self) -> None:
        self.request.settimeout(self.server.patience)
        if isinstance(self.request, ssl.SSLSocket):
            self.request.do_handshake()
        super().setup()

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        if "Transfer-Encoding" in self.headers:
            self.send_error(411)
            return False
        # WSGI cannot tell X_Roles from X-Roles.
        for name in {name for name in self.headers if "_" in name}:
            del self.headers[name]
        return True

    def get_environ(self) -> dict[str, Any]:
        return {**super().get_environ(), "HTTPS": "on" if self.server.tls else "off"}

    def log_message(self, format: str, *args: Any) -> None:
        """Placement logs each request itself."""


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    request_queue_size = 1024
    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET

    def __init__(self, listener: str, patience: int, application: Callable[..., Any]) -> None:
        port, _, folder = listener.partition("=")
        self.patience = patience
        self.places = threading.Semaphore(MAX_CONNECTIONS)
        self.tls: ssl.SSLContext | None = None
        if folder:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.minimum_version = ssl.TLSVersion.TLSv1_2
            self.tls.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key", password="")
        super().__init__(("", int(port)), Handler)
        self.set_app(application)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        # The base class would ask DNS for its own name.
        socketserver.TCPServer.server_bind(self)
        self.server_name, self.server_port = socket.gethostname(), self.server_address[1]
        self.setup_environ()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, client = super().get_request()
        if self.tls:
            # The handshake is left to the connection's own thread, so that a silent client holds up no other.
            connection = self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.places.acquire()
        return connection, client

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self.places.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        LOG.info("dropped a connection from %s: %s", client_address[0], type(sys.exc_info()[1]).__name__)


def serve(patience: str, *listeners: str) -> None:
    # Process 1 ignores a signal that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    os.environ["OS_PLACEMENT_CONFIG_DIR"] = FOLDER
    from placement.wsgi import init_application

    application = init_application()
    servers = [Server(listener, int(patience), application) for listener in listeners]
    # Threads inherit the mask, so only sigwait gets the signal.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    signal.sigwait([signal.SIGTERM])
    time.sleep(DRAIN_SECONDS)
    for server in servers:
        server.shutdown()
    for server in servers:
        # Waits for the requests that are under way.
        server.server_close()


def manage(*arguments: str) -> None:
    from placement.cmd.manage import main

    files = [f"--config-file={FOLDER}/{name}" for name in CONFIG_FILES]
    sys.argv = ["placement-manage", *files, *arguments]
    main()


def hide_secrets(text: str) -> str:
    """Libraries quote a value that they cannot parse."""
    option = re.compile(r"^\w*(?:password|secret|token|keys?|connection|url)[ \t]*[=:](.+)", re.MULTILINE | re.I)
    for name in CONFIG_FILES:
        with open(f"{FOLDER}/{name}", encoding="utf-8") as file:
            for written in option.findall(file.read()):
                value = written.strip().strip("\"'")
                for spelling in (value, value.replace("\\$", "$").replace("$$", "$")):
                    text = text.replace(spelling, "***") if spelling else text
    return re.sub(r"://\S+@", "://***@", text)


def report(error: Exception) -> None:
    """The controller copies the termination message into a condition."""
    print(hide_secrets(traceback.format_exc()), file=sys.stderr)
    first_line = hide_secrets(f"{type(error).__name__}: {error}").splitlines()[0]
    with open("/dev/termination-log", "w", encoding="utf-8") as file:
        file.write(first_line[:500])


if __name__ == "__main__":
    try:
        {"serve": serve, "placement-manage": manage}[sys.argv[1]](*sys.argv[2:])
    except Exception as error:
        report(error)
        sys.exit(1)
