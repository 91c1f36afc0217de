"""The background threads that renew leases, rescue lost jobs, fire schedules, prune, and relay the outbox.

They run in the supervisor process, so a task that holds its own process's GIL cannot delay them. With `Workers()` they
run in the caller's process. `MaintenanceCoordinator` starts them:

    HeartbeatSender    one for each store         renews the leases of this command's workers
    StoreMaintenance   one for each store         recovers exited workers' jobs, rescues, forwards cancellations, prunes
    OutboxRelay        one for each Redis store   pushes and deletes outbox entries, and recovers from a data loss
    Scheduler          at most one                enqueues the ticks of the schedules

A `CallbackRelay` thread starts on demand, both here and in the workers' processes.
"""
