"""The worker's own process: its entry point, its control loop, and the `Worker` that connects fetchers and runners.

Import nothing here: a child process imports this package before `django.setup()`.
"""
