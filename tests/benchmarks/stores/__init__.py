"""One module per kind of store. Its `serve()` is a context manager that starts a temporary server.

A server has `version` and `create_empty_store(name, install)`, a context manager. `install(store)` creates the schema
of the contender called `name`. A store has `url`, `run_query(query)`, `update_statistics()`, `simulate_maintenance()`,
`start_counting_statements()` and `count_statements()`; see `postgres`. One that runs no scenarios needs only the first
three.
"""
