"""Runs claimed jobs and decides their results. Start reading at `attempt.py`.

Import nothing here: a worker process imports `working_directory` before Django is set up.
"""
