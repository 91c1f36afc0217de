"""The supervisor: the process of `runworkers` or `runscheduler` itself, which runs no tasks.

Its main thread runs the `Supervisor` loop, with one `ChildProcess` object for each child. It also hosts the threads of
`worker/maintenance/`, and with `--burst` a `BurstMonitor` thread. It communicates with each child through a pipe
(`runtime/messages.py`) and through shared memory (`base/slot_table.py`).
"""
