"""The edits of nests and buffers that several primitives share."""
