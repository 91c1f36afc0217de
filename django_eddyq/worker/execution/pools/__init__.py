"""The threads and the event loop on which attempts run."""
