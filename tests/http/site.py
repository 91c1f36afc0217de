"""A site with one view, and real servers for it in this process."""

import json
import socket
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from threading import Thread

import uvicorn
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.urls import path

from django_eddyq import aget_job, get_job
from django_eddyq.http import job_events
from tests.support.daemon import HOST
from tests.testapp.models import Order


def events_view(request, job_id):
    Order.objects.exists()  # As a permission check would, this opens a connection.
    return job_events(request, get_job(job_id), keep_alive=0.2)


async def async_events_view(request, job_id):
    return job_events(request, await aget_job(job_id), keep_alive=0.2)


urlpatterns = [path("events/<job_id>", events_view), path("aevents/<job_id>", async_events_view)]


@contextmanager
def serve_wsgi():
    with ThreadedWSGIServer((HOST, 0), WSGIRequestHandler) as server:
        server.set_app(WSGIHandler())
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def serve_asgi():
    server = uvicorn.Server(uvicorn.Config(ASGIHandler(), lifespan="off", log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server((HOST, 0)) as listener:
        thread = Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


class EventSourceClient:
    """Reads events as a browser's EventSource does."""

    def __init__(self, port, url, last_id=None):
        self._connection = HTTPConnection(HOST, port, timeout=30)
        headers = {"Accept-Encoding": "gzip", **({"Last-Event-ID": last_id} if last_id else {})}
        self._connection.request("GET", url, headers=headers)
        self.response = self._connection.getresponse()
        self.last_id = last_id
        self.text = ""

    def close(self):
        with closing(self._connection):
            self.response.close()

    def read_frames(self):
        """Yield each frame's event name and data. A comment is ("", its text)."""
        fields = {}
        while line := self.response.readline().decode():
            self.text += line
            if line != "\n":
                fields.update([line.removesuffix("\n").split(": ", 1)])
                continue
            self.last_id = fields.get("id", self.last_id)
            yield ("", fields[""]) if "" in fields else (fields["event"], json.loads(fields["data"]))
            fields = {}

    def read_events(self, *names):
        return (frame for frame in self.read_frames() if frame[0] in (names or ("item", "progress", "restart", "end")))
