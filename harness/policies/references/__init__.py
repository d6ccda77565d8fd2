"""The reference policies, which need no model."""
