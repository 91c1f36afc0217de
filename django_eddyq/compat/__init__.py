"""Every use of a private or version-dependent API of Django, a driver or the standard library. Each has a test."""
