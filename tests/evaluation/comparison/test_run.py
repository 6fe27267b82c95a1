import csv
import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from monaict.cli import app
from monaict.evaluation.comparison.run import compare_scans
from monaict.evaluation.report import writer
from monaict.models import compute_model_hash
from monaict.utils.errors import MonaictError
from monaict.workflows.bundle import run_bundle
from monaict.workflows.denoise import denoise_files
from tests import builders
from tests.io.builders import create_scan, write_dicom, write_volume


@pytest.fixture(autouse=True)
def _disable_plots(monkeypatch):
    """They take most of the time, and the tests of the page draw them."""
    monkeypatch.setattr(writer, "render_svg", lambda plot: "")


def create_noisy_scan(seed=0, sd=16):
    return create_scan(3, 64, 64, seed, sd)


TRUTH = create_noisy_scan(sd=0)


def keep_quarter_of_noise(hu):
    return np.rint(TRUTH + (hu - TRUTH) / 4)


def test_the_command_scores_a_denoised_series_in_another_format(tmp_path):
    write_dicom(tmp_path / "low", create_noisy_scan())
    write_dicom(tmp_path / "full", TRUTH[::-1], z=[4, 2, 0], series="b", study="other")
    write_volume(tmp_path / "out.nii.gz", keep_quarter_of_noise(create_noisy_scan()).T.astype(np.float32))
    paths = [str(tmp_path / name) for name in ("low", "out.nii.gz", "report")]
    options = ["--reference", str(tmp_path / "full"), "--window", "-2000,2000", "--roi", "water:32,44,6", "--strict"]
    assert CliRunner().invoke(app, ["evaluate", *paths, *options]).exit_code == 0
    metrics = json.loads((tmp_path / "report/metrics.json").read_text())
    assert metrics["passed"]
    assert metrics["scores"][0]["gain_db"]["mean"] == pytest.approx(12.04, abs=0.05)
    assert 0 < metrics["series"][0]["vif"]["before"] < metrics["series"][0]["vif"]["after"] < 1
    assert metrics["series"][0]["rois"]["water"]["after"]["sd_hu"] == pytest.approx(4, abs=0.5)


def test_a_flag_is_an_error_only_when_asked(tmp_path):
    paths = [
        write_dicom(tmp_path / "a", create_noisy_scan()),
        write_dicom(tmp_path / "b", create_noisy_scan() + 20),
        tmp_path / "report",
    ]
    assert CliRunner().invoke(app, ["evaluate", *map(str, paths)]).exit_code == 0
    assert "flagged" in str(CliRunner().invoke(app, ["evaluate", *map(str, paths), "--strict"]).exception)


def test_series_on_one_grid_find_their_originals_and_patients(tmp_path):
    for seed, (name, other) in enumerate({"a": "y", "b": "x"}.items()):
        write_dicom(tmp_path / "in" / name, create_noisy_scan(seed), series=name, study=name, PatientID=f"P{seed}")
        write_dicom(tmp_path / "in/out" / other, create_noisy_scan(seed), series=other)
    write_dicom(tmp_path / "in/unused", create_noisy_scan(5), series="c", z=[50, 52, 54])
    metrics = compare_scans(tmp_path / "in", tmp_path / "in/out", tmp_path / "report")
    assert [entry["patient"] for entry in metrics["series"]] == [1, 2]
    assert all(tissue["removed_sd_hu"] == 0 for entry in metrics["series"] for tissue in entry["ct_numbers"].values())
    assert any(warning.startswith("1 of the original series") for warning in metrics["warnings"])


def test_a_data_lists_labels_are_the_reference(tmp_path):
    for name, hu in {"low": create_noisy_scan(), "full": TRUTH, "out": TRUTH}.items():
        write_dicom(tmp_path / name, hu, series=name)
    (tmp_path / "list.json").write_text(json.dumps({"test": [{"patient": "p", "image": "low", "label": "full"}]}))
    score = compare_scans(tmp_path / "list.json", tmp_path / "out", tmp_path / "report")["scores"][0]
    assert (score["after"]["rmse_hu"]["mean"], score["after"]["psnr_db"]["mean"]) == (0, None)


@pytest.mark.parametrize("role", ["denoised", "reference"])
@pytest.mark.parametrize(
    ("hu", "changes", "reason"),
    [
        (create_noisy_scan(), {"z": [1, 3, 5]}, "no slice at"),
        (create_noisy_scan()[:2], {}, "no slice at 4 mm"),
        (create_noisy_scan()[:, :60], {}, "60"),
        (create_noisy_scan(), {"PixelSpacing": [0.8, 0.8]}, "0.8"),
    ],
)
def test_other_positions_or_sizes_are_rejected_with_the_reason(tmp_path, role, hu, changes, reason):
    original = write_dicom(tmp_path / "a", create_noisy_scan())
    paths = {"denoised": original, role: write_dicom(tmp_path / "b", hu, **changes)}
    with pytest.raises(MonaictError, match=f"do not match.*{reason}"):
        compare_scans(original, output=tmp_path / "report", **paths)
    assert not (tmp_path / "report").exists()


def test_an_roi_outside_the_image_is_rejected(tmp_path):
    original = write_dicom(tmp_path / "a", create_noisy_scan())
    with pytest.raises(MonaictError, match="a slice from 1 to 3"):
        compare_scans(original, original, tmp_path / "report", rois=["x:5,5,3,4"])


def test_a_report_on_other_input_is_replaced_only_on_request(tmp_path):
    a, b, report = (
        write_dicom(tmp_path / "a", create_noisy_scan()),
        write_dicom(tmp_path / "b", create_noisy_scan() + 20),
        tmp_path / "report",
    )
    assert compare_scans(a, a, report) == compare_scans(a, a, report)
    with pytest.raises(MonaictError, match="`overwrite`"):
        compare_scans(a, b, report)
    assert not compare_scans(a, b, report, overwrite=True)["passed"]


@pytest.mark.parametrize("bundle", ["redcnn", "pkaid_net"])
def test_a_bundle_denoises_and_then_writes_the_same_report(tmp_path, bundle):
    low, full = write_dicom(tmp_path / "low", create_noisy_scan()), write_dicom(tmp_path / "full", TRUTH, series="b")
    settings = {"dataset_dir": low, "output_dir": tmp_path / "out", "reference": full}
    run_bundle(bundle, ["inference.json", "evaluate.json"], model=builders.create_random_network(bundle), **settings)
    written = json.loads((tmp_path / "out/evaluation/metrics.json").read_text())
    assert written == compare_scans(low, tmp_path / "out", tmp_path / "again", reference=full)
    assert written["scores"][0]["gain_db"]["mean"] != 0


def read_results(directory):
    with (directory / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_several_methods_are_compared_by_patient_and_listed_in_the_results(tmp_path):
    for seed, case in enumerate(["=1+1", "Doe_Jane", "third"]):
        hu, header = (
            create_noisy_scan(seed),
            {"study": case, "PatientID": f"P{seed}", "z": [10 * seed + z for z in (0, 2, 4)]},
        )
        stacks = {"low": hu, "full": TRUTH, "strong": keep_quarter_of_noise(hu), "weak": np.rint((hu + TRUTH) / 2)}
        for name, stack in stacks.items():
            write_dicom(tmp_path / name / case, stack, series=name + case, **header)
    paths = [tmp_path / "low", f"strong={tmp_path / 'strong'}", tmp_path / "weak", tmp_path / "report"]
    result = CliRunner().invoke(app, ["evaluate", *map(str, paths), "--reference", str(tmp_path / "full"), "--no-vif"])
    assert result.exit_code == 0, result.exception

    rows = read_results(tmp_path / "report")
    assert [(row["series"], row["method"]) for row in rows] == [(n, m) for m in ("strong", "method #2") for n in "123"]
    assert (rows[0]["case"], rows[2]["case"]) == ("'=1+1", "third")
    assert rows[2]["reference"].startswith("third/series")
    assert not any("Jane" in path.read_text() for path in (tmp_path / "report").iterdir())
    comparisons = json.loads((tmp_path / "report/metrics.json").read_text())["comparisons"]
    (psnr,) = [x for x in comparisons if (x["metric"], x["baseline"]) == ("psnr_db", "strong")]
    assert (psnr["patient_count"], psnr["higher_count"]) == (3, 0)
    assert psnr["mean_difference"] == pytest.approx(-6.02, abs=0.1)


def test_two_results_for_one_original_in_one_tree_are_rejected(tmp_path):
    original = write_dicom(tmp_path / "low", create_noisy_scan())
    for name in "ab":
        write_dicom(tmp_path / "out" / name, TRUTH, series=name)
    with pytest.raises(MonaictError, match="separate denoised path"):
        compare_scans(original, tmp_path / "out", tmp_path / "report")


def test_the_report_names_the_recorded_model_and_swapped_arguments_are_rejected(tmp_path):
    low, network = write_dicom(tmp_path / "low", create_noisy_scan()), builders.create_offset_network(1)
    denoise_files(low, tmp_path / "out", model=network, strength=0.5)
    compare_scans(low, tmp_path / "out", tmp_path / "report")
    weights = compute_model_hash(network)
    assert (
        f"Model custom redcnn, strength 0.5, weights {weights[:12]}." in (tmp_path / "report/report.html").read_text()
    )
    assert read_results(tmp_path / "report")[0]["weights"] == weights
    with pytest.raises(MonaictError, match="swapped"):
        compare_scans(tmp_path / "out", low, tmp_path / "swapped")


def test_a_scan_without_measurable_noise_is_reported_as_incomplete(tmp_path):
    original = write_dicom(tmp_path / "a", TRUTH)
    assert compare_scans(original, original, tmp_path / "report")["verdict"].startswith(
        "Incomplete: could not measure noise"
    )


@pytest.mark.slow
def test_all_real_patients_pair_although_their_header_origins_differ(tmp_path, real_data):
    for patient in real_data.glob("ldct-pairs/*/L*"):
        for dose in ("quarter", "full"):
            (tmp_path / dose / patient.name).mkdir(parents=True)
            shutil.copyfile(min((patient / dose).iterdir()), tmp_path / dose / patient.name / "1.dcm")
    low = tmp_path / "quarter"
    metrics = compare_scans(low, low, tmp_path / "report", reference=tmp_path / "full", windows=["-150,250"], vif=False)
    assert len({series["reference"]["fingerprint"] for series in metrics["series"]}) == len(metrics["patients"]) == 8
    assert metrics["scores"][0]["region"] == "without rim"
    assert "exclude the rim of the scan field" in (tmp_path / "report/report.html").read_text()


def test_a_damaged_reference_is_not_replaced_by_a_similar_series(tmp_path):
    low = write_dicom(tmp_path / "low", create_noisy_scan())
    write_dicom(tmp_path / "references/other", TRUTH, series="c", ConvolutionKernel="D45f")
    damaged_path = min(write_dicom(tmp_path / "references/full", TRUTH, series="b").iterdir())
    damaged_path.write_bytes(damaged_path.read_bytes()[:-100])
    with pytest.raises(MonaictError, match=r"full.* is cut off"):
        compare_scans(low, low, tmp_path / "report", reference=tmp_path / "references", vif=False)
