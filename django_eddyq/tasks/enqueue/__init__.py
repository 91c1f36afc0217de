"""Enqueuing prepared calls, singly, in bulk or as a batch."""
