"""Models behind one protocol."""

from habilis.models.prices import cost, is_priced
from habilis.models.protocol import Context, Model, Piece
from habilis.models.providers import KEY_VARIABLES, connect

__all__ = ["KEY_VARIABLES", "Context", "Model", "Piece", "connect", "cost", "is_priced"]
