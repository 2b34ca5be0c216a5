"""What the passes on blocks share."""
