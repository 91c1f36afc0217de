"""The operations of `control` that change jobs, limits, pauses and schedules. They may import `inspection`."""
