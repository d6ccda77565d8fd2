"""Runs as terminal tables, an HTML page, or tables for a paper."""
