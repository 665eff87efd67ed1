"""Runs spread over machines: `QueuedAgent` queues them in PostgreSQL, and `Worker` takes them.

Neither imports the `postgres` extra until it has a database URL to use it with.
"""

from habilis.api.queue import QueuedAgent, Worker

__all__ = ["QueuedAgent", "Worker"]
