"""The board policy: a language model that writes the whole solution as free text."""
