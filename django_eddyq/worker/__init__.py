"""Runs jobs, and maintains the stores.

`runworkers` is one supervisor process, which runs no tasks, and `--processes` child processes. Each child runs one
Worker. `Workers()` (in_process.py) runs a Worker and its maintenance on threads of the caller's process instead.

The subpackages, each of which imports only those below it:

    supervision   supervisor process   starts, monitors, kills and replaces the children
    runtime       child process        the child's entry point and control loop, and the Worker
    maintenance   supervisor process   heartbeats, rescue of lost jobs, schedules, pruning, the outbox relay
    fetching      child process        claims jobs, and dispatches them to a runner
    execution     child process        calls the tasks, on task threads or on an event loop
    reporting     child process        stores outcomes, streams and metrics
    base          both                 options, shared memory, and the base class of the store threads

The path of one job, all in a child process:

1. Fetcher thread: `Fetcher` learns from a notification or a poll that a queue has ready jobs, asks `JobDispatcher` how
   many it can take, and calls `store.claims.claim_jobs`. The jobs are now running under the claim's fencing token.
2. Fetcher thread: `JobDispatcher.dispatch_jobs` creates an `Attempt` for each job, and submits it to the `ThreadRunner`
   (`def` tasks) or the `AsyncRunner` (`async def` tasks).
3. Task thread or event loop: the runner records the job in the `SlotTable`, runs the attempt, and passes its result to
   `Claim.submit_result`, which puts it in the queue of the store's `Completer`.
4. Completer thread: `Completer` stores the results in batches, with `complete_jobs` for successes and
   `apply_transitions` for all others. The store ignores a result whose fencing token no longer matches.
5. After an exception, `ExecutionConfig.create_error_transition` asks the `RetryPolicy` for a delay, and the job is
   stored as scheduled. Once it is due, `Fetcher._poll_queues` or the maintenance leader calls `promote_due_jobs`, which
   makes it ready for step 1.

maintenance/rescue.py describes how the jobs of a lost worker are requeued.

Import nothing here: a child process imports this package before `django.setup()`.
"""
