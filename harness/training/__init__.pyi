from .batches import Batch as Batch
from .batches import iterate_batches as iterate_batches
from .cell.pipeline import train_cell as train_cell
from .diffusion.pipeline import train_diffusion as train_diffusion
from .pairwise.pipeline import train_pairwise as train_pairwise
from .recording import record_training as record_training
from .selector.pipeline import train_selector as train_selector
