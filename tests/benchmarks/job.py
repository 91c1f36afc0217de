"""What every contender's jobs have in common."""

import os
from base64 import b64encode

# A longer text is random, so that no store can compress it away.
_length = int(os.environ.get("BENCH_TEXT_LENGTH", 0))
TEXT = b64encode(os.urandom(_length))[:_length].decode() or "x" * 60
BULK_SIZE = 500
SLEEP_SECONDS = 0.010
