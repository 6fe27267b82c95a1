"""RED-CNN's training transforms among MONAI's own."""

import numpy as np
import pytest
from monai.data import CacheDataset, DataLoader
from monai.transforms import Compose, EnsureTyped, MapTransform, RandAffined

from monaict.workflows.bundle import open_bundle


@pytest.mark.parametrize("index", [0, 1, 4, 8])
def test_the_bundles_transforms_work_in_a_cache_dataset_with_a_stock_transform_among_them(index):
    transforms = list(open_bundle("redcnn", "train.json", patch_size=32).get_parsed_content("train#transforms"))
    assert all(isinstance(transform, MapTransform) for transform in transforms)
    transforms.insert(index, RandAffined("signal", prob=1, rotate_range=0.5, padding_mode="border"))
    noise = np.random.default_rng(0).normal(size=(1, 64, 64)).astype(np.float32)
    items = [{"signal": np.full_like(noise, 40), "noise": noise, "levels": (10, 10)}] * 2
    pipeline = Compose([EnsureTyped(["signal", "noise"]), *transforms]).set_random_state(0)
    (batch,) = DataLoader(CacheDataset(items, pipeline, progress=False), batch_size=2)
    assert batch["image"].shape == (2, 4, 1, 32, 32)
    # The label keeps a quarter of the 10 HU of noise.
    assert float((batch["image"][:, 0] - batch["label"]).std()) == pytest.approx(7.5, rel=0.15)
