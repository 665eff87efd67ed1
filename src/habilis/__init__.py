"""An agent that makes its own tools and keeps them."""
