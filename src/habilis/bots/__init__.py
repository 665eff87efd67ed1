"""Bots: agents that one JSON or YAML manifest describes, in SlashGPT's format.

Only what lists and finds them is imported here, so that listing stays quick.
"""

from habilis.bots.files import Fault
from habilis.bots.listing import Summary, find_bot, list_bots, summarize

__all__ = ["Fault", "Summary", "find_bot", "list_bots", "summarize"]
