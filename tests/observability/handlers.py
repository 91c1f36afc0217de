import logging

from tests.support.ledger import wait_for_gate


class BlockingHandler(logging.Handler):
    """Blocks on one message, as a handler does whose pipe is full or whose mail server hangs."""

    def emit(self, record):
        if record.getMessage().startswith("Replacing worker"):
            wait_for_gate("log")
