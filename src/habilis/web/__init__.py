"""`habilis serve`: the web page, its JSON API and an OpenAI-compatible endpoint."""
