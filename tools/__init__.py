"""The commands `xtir` and `xtir-opt`, and the plugin for xDSL's own tools."""
