"""Bots from a manifest."""
