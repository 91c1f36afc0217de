"""The counters with which the run throttles its producers."""

from tests.support.ledger import Ledger


class SharedCounter:
    """A count that processes share, kept as a file's size so that no kill can leave it half written."""

    def __init__(self, name):
        self._path = Ledger.get_current().directory / name
        self._path.touch()

    @property
    def value(self):
        return self._path.stat().st_size

    def add(self, count):
        with self._path.open("ab", buffering=0) as file:
            file.write(b"." * count)
