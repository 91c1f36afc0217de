"""Restores the signal handlers that the worker relies on, after a job on the main thread has replaced them."""

import signal

SIGNAL_NAMES = ("SIGTERM", "SIGINT", "SIGALRM", "SIGURG")


class SignalHandlerSnapshot:
    """The handlers that are installed when this is created."""

    def __init__(self) -> None:
        signal_numbers = [getattr(signal, name) for name in SIGNAL_NAMES if hasattr(signal, name)]
        self._handlers = {signal_number: signal.getsignal(signal_number) for signal_number in signal_numbers}

    def restore(self) -> None:
        for signal_number, handler in self._handlers.items():
            if signal.getsignal(signal_number) != handler:
                if signal_number.name == "SIGALRM":
                    signal.alarm(0)  # The job's alarm would otherwise end the process, or interrupt a later job.
                signal.signal(signal_number, handler)
