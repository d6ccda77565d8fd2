from .auditing.pipeline import audit as audit
from .labeling import label as label
from .pipeline import Built as Built
from .pipeline import build as build
from .publishing import push as push
from .sources.generated import generate as generate
from .sources.upstream import fetch as fetch
