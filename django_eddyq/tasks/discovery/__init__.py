"""Finding and importing the modules that declare tasks."""
