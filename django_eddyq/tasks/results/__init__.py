"""Reading a job, and waiting for its result or its stream."""
