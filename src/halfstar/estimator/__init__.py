"""`Model`, the base class of every model, with its public methods."""
