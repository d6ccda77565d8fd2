"""The ways in which policies are queried and measured."""
