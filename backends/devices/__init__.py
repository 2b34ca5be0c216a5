"""What running on any device takes: its arrays, and the driver of host functions and plans."""
