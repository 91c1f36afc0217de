"""The error of an enqueue that must not wait for a unique key that another transaction has locked."""


class LockUnavailable(Exception):
    """A statement stopped waiting for a lock, inside `fail_on_lock_wait`. The connection is still usable."""
