"""Users' own policies: named as `module:factory`, as `file.py:factory` or by an entry point, or passed as objects."""
