"""Analyses, and the passes that lower blocks and loops to vector code."""
