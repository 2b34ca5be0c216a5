"""DLight: rules that schedule a function by its structure, with no tuning."""
