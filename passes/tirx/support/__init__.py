"""What the passes on loops and buffers share."""
