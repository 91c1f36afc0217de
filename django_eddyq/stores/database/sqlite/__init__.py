"""SQLite: one writer at a time, on one host. Workers poll."""
