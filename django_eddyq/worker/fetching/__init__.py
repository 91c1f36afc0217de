"""Claims jobs from the stores, and dispatches them to the runners. It runs in the worker's process.

A worker has one `Fetcher` thread for each store, one `RuleCache` thread, and one `JobDispatcher` that they share.
"""
