"""The passes of TVM that no pipeline runs."""
