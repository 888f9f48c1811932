"""Many copies of one system: independent, or exchanging temperatures. See docs/replicas.md."""

from .jobs.exchange_log import Exchanges, read_exchanges

__all__ = ["Exchanges", "read_exchanges"]
