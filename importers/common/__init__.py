"""What importers share: the shape arithmetic of a model, evaluated as it is imported."""
