"""Types and helpers that the other layers of `tasks` share."""
