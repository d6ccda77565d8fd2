"""One package for each kind of policy. docs/architecture.md shows how to add one."""
