"""The store on Redis Functions. Only this package imports redis-py.

Each method of the store calls a Lua operation in `lua/operations/`, usually of the same name, for a bounded number of
jobs at a time. `lua/shared/keys.lua` lists the Redis keys, and `lua/shared/job_format_v1.lua` describes a stored job.
"""
