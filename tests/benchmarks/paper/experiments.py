"""Tune, train and score each method. Every result is kept on disk, so a second run does only what is missing."""

import json
import logging
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

import monaict
from monaict.evaluation.baselines.methods import BASELINES, is_installed
from monaict.evaluation.baselines.tuning import tune_baseline
from monaict.evaluation.image_metrics import slice_metrics
from monaict.models import compute_model_hash, load_network
from monaict.utils.atomic import write_atomically
from monaict.workflows.bundle import run_bundle
from tests.benchmarks.paper.data import PHOTONS, get_scoring_slices, get_tuning_slices

logger = logging.getLogger(__name__)

INPUT = "Low dose"
SHIPPED = {"Shipped redcnn": "redcnn", "Shipped redcnn-lite": "redcnn-lite"}
CNN10 = {"shortcuts": False, "deconvolution": False}
_MIXED = {"photons": list(PHOTONS.values())}
_CLINICAL = {"noise": "random", "noise_sd_hu": [12.0, 100.0], "keep_noise": 0.25, "max_slices": 96, "noise_fields": 2}
NETWORKS = {
    "CNN10": CNN10,
    "CNN10+": CNN10 | _MIXED,
    "RED-CNN": {},
    "RED-CNN+": _MIXED,
    "CNN10, clinical noise": CNN10 | _CLINICAL,
    "RED-CNN, clinical noise": _CLINICAL,
    "No shortcuts": {"shortcuts": False},
    "No deconvolution": {"deconvolution": False},
    "20 layers": {"layers": 20},
    # Fifteen unpadded layers take 60 pixels off a patch.
    "30 layers, 65 x 65 patches": {"layers": 30, "patch_size": 65},
    "100 x 100 patches": {"patch_size": 100},
}
SHORT_BUDGET = Path(__file__).with_name("short.json")


def load_or_compute(path, compute):
    """Return the JSON at `path`, first writing the result of `compute` there if the file is missing."""
    if not path.exists():
        logger.info("Computing %s", path.stem)
        text = json.dumps(compute())
        with write_atomically(path) as partial:
            partial.write_text(text)
    return json.loads(path.read_text())


def score_denoiser(denoise, slices):
    """Each slice's scores and gain, and the median CPU seconds that `denoise(hu, noise_sd_hu)` took for one."""
    denoised, seconds = [], []
    for hu, sd_hu in zip(slices.noisy, slices.noise_sd_hu, strict=True):
        start = time.process_time()
        denoised.append(denoise(hu, sd_hu))
        seconds.append(time.process_time() - start)
    scores = slice_metrics(np.stack(denoised), slices.reference)
    scores["gain_db"] = scores["psnr_db"] - slice_metrics(slices.noisy, slices.reference, ssim=False)["psnr_db"]
    return {name: values.tolist() for name, values in scores.items()} | {"cpu_s": float(np.median(seconds))}


def score_network(network, slices):
    return score_denoiser(lambda hu, _: monaict.denoise(hu, network), slices)


@dataclass(frozen=True)
class Experiments:
    data: Path
    work: Path
    steps: int
    channels: int

    def get_result(self, method, condition):
        """None for a method that is not installed."""
        if method == INPUT:
            return self._load_or_measure(method, condition, lambda slices: score_denoiser(lambda hu, _: hu, slices))
        if method in NETWORKS:
            name = f"{method} {self.channels}x{self.steps}"
            return self._load_or_measure(
                name, condition, lambda slices: score_network(self._train_network(name, method), slices)
            )
        if method in SHIPPED:
            network = load_network(SHIPPED[method])
            name = f"{method} {compute_model_hash(network)}"
            return self._load_or_measure(name, condition, lambda slices: score_network(network, slices))
        if is_installed(method) or self._get_result_path(method, condition).exists():
            return self._load_or_measure(
                method, condition, lambda slices: self._score_baseline(method, condition, slices)
            )
        return None

    def _get_result_path(self, name, condition):
        return self.work / "results" / f"{name} on {condition}.json"

    def _load_or_measure(self, name, condition, measure):
        return load_or_compute(
            self._get_result_path(name, condition), lambda: measure(get_scoring_slices(self.data, condition))
        )

    def _score_baseline(self, method, condition, slices):
        baseline, tuning_data = BASELINES[method], get_tuning_slices(self.data, condition)
        setting = tune_baseline(baseline, tuning_data.noisy, tuning_data.reference, tuning_data.noise_sd_hu)
        return score_denoiser(lambda hu, sd_hu: setting.apply(baseline, hu, sd_hu), slices) | asdict(setting)

    def _train_network(self, name, method):
        bundle = self.work / "models" / name

        def run_training():
            run_bundle(
                "redcnn",
                ["train.json", "paper.json", str(SHORT_BUDGET)],
                dataset_dir=self.data / "routine",
                output_dir=bundle,
                cache_dir=self.work / "pairs",
                overwrite=True,
                steps=self.steps,
                val_interval=max(self.steps // 3, 1),
                channels=self.channels,
                **NETWORKS[method],
            )

        load_or_compute(self.work / "results" / f"training {name}.json", run_training)
        return load_network(bundle)
