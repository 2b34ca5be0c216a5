"""The passes that remove blocks, under the names of TVM's `s_tir.transform`."""
