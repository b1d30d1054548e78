"""How much the calibrator helps where forecasts are wrong, and how much it harms where they are right."""
