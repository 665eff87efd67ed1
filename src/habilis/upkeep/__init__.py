"""Looking after a toolset: its records, reversible changes, tidying, export and learning."""
