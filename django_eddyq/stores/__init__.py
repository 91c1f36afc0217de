"""Where jobs are kept: the store interfaces, and their implementations on the database, on Redis and in memory.

Start with interfaces.py (what workers call), client.py (what the public API calls) and registry.py (creates both).
"""
