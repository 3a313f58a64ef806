"""The model contract, parameters, the registry, training sets, validation splits and checkpoints."""
