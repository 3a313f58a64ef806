"""The presentation of results: sentences, text tables, plots, HTML and JSON."""
