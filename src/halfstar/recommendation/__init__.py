"""Top-N recommendations: candidates, popularity, ranking, explanations and similarity."""
