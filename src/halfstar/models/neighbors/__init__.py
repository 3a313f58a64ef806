"""Memory-based models: k-nearest neighbors and Slope One."""
