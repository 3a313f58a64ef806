"""The raw table that readers produce, and the parsing of its cells and column names."""
