"""Reuses database connections between jobs, without letting one job's session state reach the next."""
