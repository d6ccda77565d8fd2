"""An example of a built-in kind of policy: a board policy that fills naked singles.

Copy this package to `harness/policies/singles`, and add one line to `POLICY_KINDS` in `harness/policies/registry.py`:

    "singles": PolicyKind("singles", "SinglesConfig"),

Then run `sdlm eval --split validation --policy singles --sweeps 4`.
"""
