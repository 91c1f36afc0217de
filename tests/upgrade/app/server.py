"""Runs the functions that Version.call names. To the queue, this is a long-lived web process."""

import os
import traceback
from contextlib import suppress
from multiprocessing.connection import Listener

from django_eddyq import control
from tests.support.daemon import HOST
from tests.upgrade.app import populate, producer, snapshot, tasks
from tests.upgrade.versions import AUTHKEY_VARIABLE

MODULES = {"control": control, "populate": populate, "producer": producer, "snapshot": snapshot}


def serve_calls():
    with Listener((HOST, 0), authkey=os.environ[AUTHKEY_VARIABLE].encode()) as listener:
        print(f"Port {listener.address[1]}, package in {tasks.PACKAGE_DIRECTORY}. Ready.")
        with listener.accept() as connection, suppress(EOFError):
            while True:
                function_name, args, kwargs = connection.recv()
                module_name, _, name = function_name.partition(".")
                try:
                    connection.send((getattr(MODULES[module_name], name)(*args, **kwargs), None))
                except Exception:
                    connection.send((None, traceback.format_exc()))
