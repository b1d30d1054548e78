"""Stage 3: every stream's sums, what is decided from them and when, and the report."""
