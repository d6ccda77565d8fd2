"""The interfaces between policies, tasks and the rest of the harness."""
