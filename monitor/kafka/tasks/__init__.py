"""Each stage's side of the loop."""
