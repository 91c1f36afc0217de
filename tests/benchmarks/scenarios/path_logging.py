"""The plain drain with no LOGGING setting, and with a root logger that writes INFO to a file."""

from tests.benchmarks.measures import beside, drain

AT_INFO = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "INFO"},
}


def build_logging_workload(setting):
    def run(trial):
        trial.settings["LOGGING"] = setting
        return drain(trial)

    return beside("drain", run)


VARIANTS = {"-default": build_logging_workload({}), "-info": build_logging_workload(AT_INFO)}
