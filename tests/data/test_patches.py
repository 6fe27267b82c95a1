import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from monai.transforms import Compose, OneOf, RandAffined, RandFlipd, RandGaussianNoised

from monaict.data.patches import PatchDataset, StepLoader
from monaict.transforms import RandFlipTransposed


class RandomSource:
    def prepare(self):
        pass

    def draw(self, random):
        return {"image": random.random_sample((2, 2)), "label": np.zeros(1)}


def load_batches(count, *, seed=0, step=0, round=0, workers=0, start_method=None):
    dataset = PatchDataset(source=RandomSource(), transform=Compose([RandFlipTransposed(keys=["image"])]), seed=seed)
    position = SimpleNamespace(round=round, step=step)
    loader = StepLoader(
        dataset=dataset, position=position, batch_size=3, device="cpu", workers=workers, start_method=start_method
    )
    return torch.stack([batch["image"] for batch in itertools.islice(loader, count)])


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_neither_workers_nor_a_later_start_change_the_samples():
    assert torch.equal(load_batches(5)[2:], load_batches(3, step=2, workers=2, start_method="fork"))


@pytest.mark.parametrize("change", [{"seed": 1}, {"round": 1}, {"step": 1}])
def test_another_seed_round_or_step_gives_other_samples(change):
    assert not np.isin(load_batches(1), load_batches(1, **change)).any()


class ConstantSource(RandomSource):
    def draw(self, random):
        return dict.fromkeys(("image", "label"), np.arange(64, dtype=np.float32).reshape(1, 8, 8))


@pytest.mark.parametrize("lazy", [False, True])
def test_stock_transforms_give_plain_tensors_that_depend_only_on_the_seed_and_index(lazy):
    def create_dataset():
        keys = ["image", "label"]
        transforms = [
            RandAffined(keys, prob=1, rotate_range=1, lazy=lazy),
            RandFlipTransposed(keys=keys),
            OneOf([RandFlipd(keys, prob=0.5), RandGaussianNoised(keys, prob=1)]),
        ]
        return PatchDataset(source=ConstantSource(), transform=Compose(transforms), seed=0)

    dataset, other_dataset = create_dataset(), create_dataset()
    samples = [dataset[index] for index in range(10)]
    assert len({sample["image"].numpy().tobytes() for sample in samples}) == 10
    for index, sample in reversed(list(enumerate(samples))):
        assert type(sample["image"]) is torch.Tensor
        assert torch.equal(sample["image"], other_dataset[index]["label"])
