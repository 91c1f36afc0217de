"""The resource tracker: the helper process that `multiprocessing` starts before it spawns its first child."""

from multiprocessing import resource_tracker


def start_resource_tracker() -> None:
    """Start the tracker unless it is running. POSIX only."""
    resource_tracker.ensure_running()
