"""A seeded run of real producers and workers under random faults, checked against a ledger kept outside the queue.

To add a store set-up, a kind of job, a fault or an invariant, write one decorated function in setups.py, tasks.py,
faults.py or invariants.py. The seed fixes the jobs and the order of the faults, but not how processes interleave.
"""

LEASE = 3
# How long a healthy worker may take to store an outcome, or to notice that a fault has invalidated its claims.
LAG = 3
ATOMIC_QUEUE = "atomic"  # On the database in every set-up, as atomic tasks must be.
HOST_VARIABLE = "EDDYQ_SOAK_HOST"
SABOTAGE_VARIABLE = "EDDYQ_SOAK_SABOTAGE"
