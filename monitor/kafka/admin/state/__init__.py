"""What operators do with a deployment's state: back it up, restore it and rebuild it."""
