"""All that needs PostgreSQL: the shared database, the queue of runs, and its workers."""
