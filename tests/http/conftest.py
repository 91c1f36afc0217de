from tests.support.result_fixtures import local_workers, short_watcher_idle_timeout  # noqa: F401
