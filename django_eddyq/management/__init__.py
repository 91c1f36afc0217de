"""The management commands, and their shared base class and output formatting."""
