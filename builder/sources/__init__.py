"""The sources of a build: a directory, the generator, or the upstream dataset."""
