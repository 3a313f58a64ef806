"""Builders of a result's sections, which the text and HTML renderers share."""
