from .all_channels import AllChannelsInferer as AllChannelsInferer
from .multi_view import MultiViewInferer as MultiViewInferer
from .slice_batch import SliceBatchInferer as SliceBatchInferer
from .slice_context import SliceContext as SliceContext
