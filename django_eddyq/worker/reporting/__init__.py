"""Reports what jobs produce: results and streams to the store, and failures to logs and signal receivers."""
