"""The backend for Django's Tasks framework, and its system check."""
