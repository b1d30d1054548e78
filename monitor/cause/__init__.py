"""Why a stream moved: its changes of model and prompt, its segments, and which forecasts get outcomes."""
