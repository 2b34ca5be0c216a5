"""The passes on plain loops and buffers, under the names of TVM's `tirx.transform`."""
