"""The rewrites that passes of several folders share."""
