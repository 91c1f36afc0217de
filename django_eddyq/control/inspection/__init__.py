"""The read-only operations of `control`: lists, counts, details, metrics and health. They never import `actions`."""
