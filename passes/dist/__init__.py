"""The passes that turn a function on a mesh into that of one rank."""
