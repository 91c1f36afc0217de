"""The store on the project's own database.

`store.py` assembles the components, one for each interface. What differs between databases is in a `Dialect` and in
the component subclasses of `postgresql/`, `mysql/` and `sqlite/`. Only `factory.py` imports those packages.
"""
