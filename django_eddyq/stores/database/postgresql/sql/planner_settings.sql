-- A queue's table statistics are always stale, so these settings leave the planner only index scans and nested loops.
-- They end with the transaction of the statement that follows, which makes them safe behind PgBouncer.
SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
       set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
       set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true);
