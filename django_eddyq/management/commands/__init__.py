"""The commands that Django discovers: runworkers, runscheduler and eddyq."""
