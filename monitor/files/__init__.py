"""Log files and data frames into rows, through DuckDB."""
