"""`calmon retest`: ask again what was asked before a drift, to tell a changed world from a changed model."""
