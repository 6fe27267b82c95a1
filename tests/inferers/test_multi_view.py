import torch
from hypothesis import given
from hypothesis import strategies as st

from monaict.inferers.multi_view import MultiViewInferer


@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=1, max_size=5))
def test_every_view_is_denoised_and_repeats_are_computed_once(flags):
    views = torch.randn(len(flags), 4, 1, 5, 6, generator=torch.Generator().manual_seed(0))
    distinct = torch.tensor([[True, *row] for row in flags])
    views, batches = torch.where(distinct[..., None, None, None], views, views[:, :1]), []

    def network(batch):
        batches.append(batch.shape)
        return batch.square()

    assert torch.equal(MultiViewInferer()(views, network), views.square())
    assert batches == [(distinct.sum(), 1, 5, 6)]
