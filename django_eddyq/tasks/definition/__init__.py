"""The Task class: its options, its arguments and the attributes of its jobs."""
