"""The passes that only a GPU needs."""
