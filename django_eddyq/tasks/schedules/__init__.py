"""Schedules: calls that are enqueued at recurring times, called ticks."""
