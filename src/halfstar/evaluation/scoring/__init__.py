"""Building the prediction table from other systems' files, and calibrating their predictions."""
