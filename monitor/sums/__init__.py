"""What is kept of each stream: sums by step, bin and variant."""
