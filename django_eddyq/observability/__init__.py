"""Probes, traces and metrics. The modules `tracing` and `prometheus` each need an optional dependency."""
