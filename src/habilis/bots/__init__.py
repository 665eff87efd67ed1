"""Find and list bots: agents that a JSON or YAML manifest describes, in SlashGPT's format.

Only what lists and finds them is imported here, so that listing stays quick.
"""

from habilis.bots.discovery import BotSummary, find_bot, list_bots, summarize
from habilis.bots.files import ManifestError

__all__ = ["BotSummary", "ManifestError", "find_bot", "list_bots", "summarize"]
