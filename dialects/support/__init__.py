"""What every layer needs and no dialect defines: errors, names, dtypes, targets, files and plugins."""
