"""What the supervisor and its child processes share: options, shared memory, store threads and logging."""
