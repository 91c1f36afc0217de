"""The worker's logger, the masking of secrets in its records, and the problems that `health()` reports."""
