"""What the back ends for GPUs share."""
