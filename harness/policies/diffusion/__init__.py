"""The diffusion policy: a model that fills a masked board over several steps."""
