"""What the passes for tensors on a mesh share."""
