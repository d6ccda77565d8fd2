"""Metrics, their confidence intervals, and their aggregation into a run's scores."""
