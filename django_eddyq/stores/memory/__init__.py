"""The store in this process's memory, for jobs that may be lost when it exits.

It is also the reference implementation: tests check that the other stores behave as it does.
"""
