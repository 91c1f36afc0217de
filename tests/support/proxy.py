"""A loopback TCP proxy that injects network faults."""

import socket
import threading
import time
from contextlib import suppress

from tests.support.daemon import HOST


class _ProxiedConnection:
    """One client's connection, and its counterpart to the server."""

    def __init__(self, client, server, is_blackholed):
        self.client = client
        self.server = server
        self.is_blackholed = is_blackholed
        self.drops_reply = False

    def cut(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    host = HOST

    def __init__(self, target_port):
        self.target_port = target_port
        self.delay = 0.0  # Seconds added to each chunk, in each direction.
        self.dropped_reply_count = 0
        self._links = set()
        self._lock = threading.Lock()
        self._is_blackholed = self._is_refusing = self._is_closed = False
        self._request_substring = None
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info):
        self._is_closed = True
        socket.create_connection((HOST, self.port)).close()  # Wakes accept().
        self._acceptor.join()
        self._listener.close()
        self.cut()

    @property
    def connection_count(self):
        return len(self._links)

    def cut(self):
        """Close every open connection. New ones work."""
        with self._lock:
            for link in self._links:
                link.cut()

    def refuse_connections(self):
        """Close every open connection, and new ones too until ``restore()``."""
        self._is_refusing = True
        self.cut()

    def drop_traffic(self):
        """Discard all data and closes, on open connections and on those made until ``restore()``.

        The kernel still acknowledges packets, so TCP keepalives notice nothing: only the client's own deadline does.
        """
        with self._lock:
            self._is_blackholed = True
            for link in self._links:
                link.is_blackholed = True

    def restore(self):
        """Let new connections through. Those that were blackholed stay so, as after a failover."""
        self._is_blackholed = self._is_refusing = False
        self.delay = 0.0

    def drop_reply(self, request_substring=b""):
        """Deliver the next request that contains ``request_substring``, then close its connection unanswered."""
        self._request_substring = request_substring

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._is_closed:
                client.close()
                return
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as server, suppress(OSError):
            server.connect((HOST, self.target_port))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                if self._is_refusing or self._is_closed:
                    return
                link = _ProxiedConnection(client, server, self._is_blackholed)
                self._links.add(link)
            replies = threading.Thread(target=self._forward_data, args=[link, server, client], daemon=True)
            replies.start()
            self._forward_data(link, client, server)
            replies.join()
            with self._lock:
                self._links.remove(link)

    def _forward_data(self, link, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.delay:
                    time.sleep(self.delay)
                if link.is_blackholed:
                    continue
                if source is link.client:
                    self._match_request(link, data)
                elif link.drops_reply:
                    self.dropped_reply_count += 1
                    break
                sink.sendall(data)
        if not link.is_blackholed:
            link.cut()

    def _match_request(self, link, request):
        with self._lock:
            if self._request_substring is not None and self._request_substring in request:
                self._request_substring = None
                link.drops_reply = True
