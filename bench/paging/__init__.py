"""How often a quiet stream pages, and how soon a drifting one does."""
