"""What all model policies share: locating and hashing model files, the runtime settings, and the vLLM engine."""
