"""The queue's records, decisions and stored formats, without Django or I/O.

Unless a field or parameter says otherwise, a time is an integer of microseconds since 1970 on the store's clock.
"""
