"""MySQL and MariaDB: claims lock rows with SKIP LOCKED, and workers poll."""
