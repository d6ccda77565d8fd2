"""The rows that policies are scored on."""
