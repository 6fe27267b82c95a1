"""Data lists, pairing and splitting."""

import json
import shutil
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from monaict.data.datalist import find_inputs, load_splits, read_splits
from monaict.data.list_making import make_lists
from monaict.utils.errors import MonaictError
from tests.io.builders import create_item, create_scan, find_only_series, rewrite_series, write_dicom, write_volume

LIST_DIRECTORY = Path(__file__).parents[2] / "data_lists"
FULL, LOW = create_scan(3, 48, 48, noise_sd_hu=10), create_scan(3, 48, 48, seed=1, noise_sd_hu=25)


def write_series(root, name, hu=FULL, patient=None, **attributes):
    patient = patient or f"ID-{name.split('/')[0]}-1"
    return write_dicom(root / name, hu, **({"series": name, "study": patient, "PatientID": patient} | attributes))


def create_vmi_attributes(energy_kev, kernel="Bv68f", time="101500"):
    return {
        "MultienergyCTCharacteristicsSequence": [create_item(MonoenergeticEnergyEquivalent=energy_kev)],
        "ConvolutionKernel": kernel.split("\\"),
        "AcquisitionTime": time,
    }


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_series(root, "a/portal", create_scan(10))
    write_series(root, "a/quarter", LOW)
    write_series(root, "a/full")
    write_volume(root / "b.nii.gz", create_scan().T)
    write_series(root, "c", LOW, series="low", SeriesNumber=2)
    write_series(root, "c", series="full", SeriesNumber=3, first_index=3)
    write_series(root, "d/portal")
    write_series(root, "thé 1/new")
    for name, energy_kev in {"e/50kev": 50, "e/70kev": 70, "f/50kev": 50, "f/70kev": 70}.items():
        write_series(root, name, **create_vmi_attributes(energy_kev))
    write_series(root, "e/50kev-ir", **create_vmi_attributes(50, "Bv68f\\4"))
    return root


def list_case_paths(splits, root):
    """Each split's cases, as the paths of their series by role."""
    return {
        name: [{role: s.path.relative_to(root).as_posix() for role, s in case.series.items()} for case in cases]
        for name, cases in splits.items()
        if cases
    }


def get_patients(cases):
    return {case.patient for case in cases}


def load_list(content, data_directory, tmp_path):
    path = tmp_path / "list.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return load_splits(path, data_directory)


def test_the_stored_version_1_list_still_opens(data_directory):
    splits = load_splits(Path(__file__).parent / "stored" / "list-version-1.json", data_directory)
    assert list_case_paths(splits, data_directory) == {
        "training": [
            {"image": "a/quarter", "label": "a/full"},
            {"image": "e/50kev", "prior": "e/70kev", "signal": "e/50kev-ir"},
        ],
        "validation": [{"image": "c", "label": "c"}],
        "test": [{"image": "b.nii.gz"}],
    }
    assert splits.training[0].slices == range(1, 3)
    assert (splits.validation[0].image.number, splits.validation[0].label.number) == (2, 3)


@pytest.mark.parametrize(
    "example_path", sorted((LIST_DIRECTORY / "examples").glob("*.json")), ids=lambda path: path.stem
)
def test_each_example_loads_as_written(example_path, data_directory):
    written = json.loads(example_path.read_text())
    roles = ("image", "label", "prior", "signal")
    assert list_case_paths(load_splits(example_path, data_directory), data_directory) == {
        split: [{role: entry[role] for role in roles if role in entry} for entry in written[split]]
        for split in ("training", "validation", "test")
        if split in written
    }


LIST_TEXT = (
    '{"training": [{"patient": "Thé", "image": "thé 1/new"}],\n "validation": [{"patient": 7, "image": "d/portal"}]}'
)


@pytest.mark.parametrize(
    "content",
    [
        LIST_TEXT.encode("utf-8-sig"),
        LIST_TEXT.encode("utf-16"),
        LIST_TEXT.replace("\n", "\r\n").encode(),
        LIST_TEXT.replace("/", "\\\\").encode(),
        LIST_TEXT.replace("/", "\\").encode(),  # \n and \p, which JSON would take for a line break and an error
        LIST_TEXT.replace("/", "\\/").encode(),
        LIST_TEXT.replace("é", "\\u00e9").encode(),
        unicodedata.normalize("NFD", LIST_TEXT).encode(),
        LIST_TEXT.replace(
            '"d/portal"', '" ./d/../d/portal/ ", "label": null, "prior": "", "note": 1, "slices": ["0", 3.0]'
        ).encode(),
        LIST_TEXT.replace("training", "Train").replace("validation", "val").replace("image", "Image").encode(),
    ],
)
def test_a_list_edited_by_hand_gives_the_same_cases(content, data_directory, tmp_path):
    expected = {"training": [{"image": "thé 1/new"}], "validation": [{"image": "d/portal"}]}
    assert list_case_paths(load_list(content, data_directory, tmp_path), data_directory) == expected


ENTRY_A, ENTRY_D = {"patient": "a", "image": "a/full"}, {"patient": "d", "image": "d/portal"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            {"training": [ENTRY_A, ENTRY_D], "test": [{"patient": " A\u200b ", "image": "a/portal"}]},
            "one patient in both",
        ),
        ({"training": [ENTRY_A], "validation": [{"patient": "a", "image": "a/portal"}]}, "one patient in both"),
        ({"training": ["a/full"], "validation": ["a/portal"]}, "one patient in both"),
        ({"training": [ENTRY_A], "validation": [ENTRY_A | {"patient": "z"}]}, "images of .* in both"),
        ({"training": [ENTRY_A | {"slices": [0, 2]}], "validation": [ENTRY_A | {"slices": [1, 3]}]}, "in both"),
        ({"training": [ENTRY_A | {"label": "a/portal"}]}, "sizes differ"),
        ({"training": [ENTRY_A | {"label": "a/full"}]}, 'both "image" and "label"'),
        ({"training": [ENTRY_A | {"lable": "a/quarter"}]}, 'did you mean "label"'),
        ({"training": [ENTRY_A], "validaton": [ENTRY_D]}, 'did you mean "validation"'),
        ({"training": [{"image": "c", "label": "a/full"}]}, '"image_series": 2, 3'),
        ({"training": [{"image": "c", "image_series": 9}]}, "requests series 9"),
        ({"training": [ENTRY_D, {"image": "nowhere"}]}, "training entry 2, names .*nowhere, which does not exist"),
        ({"training": [{"patient": "a"}]}, 'no "image"'),
        ({"training": [ENTRY_A | {"slices": [0, 99]}]}, "past the 3"),
        ({"training": [ENTRY_A | {"slices": "0-2"}]}, "one past the last"),
        ({"training": ENTRY_A}, "not a list"),
        ({"training": []}, "no entries"),
        ({"format_version": 2, "training": [ENTRY_A]}, "upgrade monaict"),
        (b'{"training": [], "training": ["a"]}', "twice"),
        (b'{"training": [\n"a",]}', "line 2"),
        (LIST_TEXT.encode("cp1252"), "UTF-8"),
        (b"[" * 100_000, "not a data list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_list_is_refused_with_the_cause(content, cause, data_directory, tmp_path):
    with pytest.raises(MonaictError, match=cause):
        load_list(content, data_directory, tmp_path)


@pytest.mark.parametrize("role", ["label", "prior", "signal"])
def test_a_listed_series_with_one_shifted_slice_is_refused(role, tmp_path):
    write_volume(tmp_path / "x.nii", FULL.T)
    write_volume(tmp_path / "y.nii", np.concatenate([FULL[:2], np.roll(FULL[2:], 2, axis=2)]).T)
    with pytest.raises(MonaictError, match="slice index 2, the second is shifted"):
        load_list({"training": [{"image": "x.nii", role: "y.nii"}]}, tmp_path, tmp_path)


def test_a_lists_inputs_have_their_own_names_and_a_bad_entry_fails_alone(data_directory, tmp_path):
    entries = [{"image": "e/50kev", "prior": "e/70kev"}, "f/50kev", "c", "nowhere"]
    (tmp_path / "list.json").write_text(json.dumps({"test": entries}))
    inputs = find_inputs(tmp_path / "list.json", data_directory)
    assert [series.name.rpartition("/")[0] for series in inputs.series] == ["e/50kev", "f/50kev", "c", "c"]
    assert inputs.paired_series[inputs.series[0].name]["prior"].energy_kev == 70
    assert ["nowhere" in diagnostic.reason for diagnostic in inputs.failed] == [True]


@pytest.mark.parametrize(
    ("low", "full"),
    [
        ("{}-3mm-B30/quarter", "{}-3mm-B30/full"),
        ("quarter_3mm/{}/quarter_3mm", "full_3mm/{}/full_3mm"),
        ("{}/1.000-Low Dose Images-71", "{}/1.000-Full Dose Images-12"),
        ("LDCT/{}.nii", "NDCT/{}.nii"),
        ("{}_low.nii.gz", "{}_high.nii.gz"),
        ("{}/B", "{}/A"),  # no dose in the names: the noisier one is the low dose
    ],
)
def test_low_and_full_dose_are_paired_although_every_id_is_a_placeholder(low, full, tmp_path):
    for patient in ("L067", "L096", "L109"):
        for name, hu in ((low.format(patient), LOW), (full.format(patient), FULL)):
            if ".nii" in name:
                write_volume(tmp_path / "new" / name[name.index(".nii") - 1 :], hu.T).rename(
                    create_parent(tmp_path / name)
                )
            else:
                write_series(tmp_path, name, hu, "Anonymous", study=name, ConvolutionKernel="B30f")
    cases = read_splits(tmp_path).training
    assert len(get_patients(cases)) == 3
    assert list_case_paths(read_splits(tmp_path), tmp_path)["training"] == [
        {"image": low.format(patient), "label": full.format(patient)} for patient in ("L067", "L096", "L109")
    ]


def create_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def test_halves_that_were_given_different_ids_are_one_patient(tmp_path):
    write_series(tmp_path, "p1/low", LOW, "QD-17")
    write_series(tmp_path, "p1/full", FULL, "FD-52")
    write_series(tmp_path, "p1/chest", create_scan(), "FD-52")
    cases = read_splits(tmp_path).training
    assert [case.label is not None for case in cases] == [False, True] and len(get_patients(cases)) == 1


def test_another_phase_or_kernel_is_no_label(tmp_path):
    write_series(tmp_path, "p/arterial", np.where(FULL > -500, LOW + 150, LOW), ConvolutionKernel="B30f")
    write_series(tmp_path, "p/routine", FULL, ConvolutionKernel="B30f")
    write_series(tmp_path, "p/lung", LOW, ConvolutionKernel="B70f")
    assert [case.label for case in read_splits(tmp_path).training] == [None] * 3


@pytest.mark.parametrize("names", [("80", "140"), ("low_kv", "high_kv")])
@pytest.mark.parametrize("evidence", ["headers", "pixels"])
def test_another_tube_voltage_is_no_label(names, evidence, tmp_path):
    if evidence == "headers":
        write_series(tmp_path, f"p/{names[0]}", LOW, KVP=80)
        write_series(tmp_path, f"p/{names[1]}", FULL, KVP=140)
    else:
        iodine_hu = 150 * (np.hypot(*(np.indices((48, 48)) - np.reshape([28, 20], (2, 1, 1)))) < 8)
        write_series(tmp_path, f"p/{names[0]}", LOW + 1.8 * iodine_hu)
        write_series(tmp_path, f"p/{names[1]}", FULL + iodine_hu)
    assert [case.label for case in read_splits(tmp_path).training] == [None, None]


def test_a_full_dose_that_fails_verification_is_reported_with_the_cause(tmp_path, caplog):
    write_series(tmp_path, "p/low", LOW)
    write_series(tmp_path, "p/full", FULL[:, :, ::-1])
    assert [case.label for case in read_splits(tmp_path).training] == [None, None]
    assert "flipped left to right" in caplog.text


def test_vmis_get_the_prior_and_the_ir_of_their_own_scan(tmp_path):
    for phase, time in (("1", "101500"), ("2", "101610")):  # the same positions, a minute apart
        for name, tags in {
            "a": (50, "Bv68f"),
            "b": (70, "Bv68f"),
            "c": (50, "Bv68f\\4"),
            "d": (50, "Br40f\\4"),
        }.items():
            write_series(tmp_path, f"p/{phase}{name}", **create_vmi_attributes(*tags, time))
    assert list_case_paths(read_splits(tmp_path), tmp_path / "p")["training"] == [
        case
        for n in "12"
        for case in (
            {"image": f"{n}a", "prior": f"{n}b", "signal": f"{n}c"},
            {"image": f"{n}b"},
            {"image": f"{n}d", "prior": f"{n}b"},
        )
    ]


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["p01_arterial", "p01_portal", "p02_portal"], 2),
        (["p01/arterial", "p01/portal"], 1),
        (["imagesTr/liver_1", "imagesTr/liver_2", "imagesTs/liver_3"], 3),
        (["2023_scan_5", "2023_scan_6"], 2),
        (["smith/chest", "smith/abdomen", "jones/chest"], 2),
    ],
)
def test_paths_distinguish_patients_if_there_is_no_id(names, count, tmp_path):
    for name in names:
        write_volume(tmp_path / f"{name}.nii", create_scan().T)
    assert len(get_patients(read_splits(tmp_path).training)) == count


def test_subdirectories_keep_their_split_unless_they_share_a_patient(tmp_path):
    for index, name in enumerate(["train/x", "train/y", "Val/x", "test/x"]):
        write_series(tmp_path, name, patient=f"id{index + 1}")
    rewrite_series(find_only_series(tmp_path / "train/x"), tmp_path / "train" / "denoised")
    assert [len(cases) for _, cases in load_splits(tmp_path).items()] == [2, 1, 1]
    write_series(tmp_path, "test/y", patient="id1")
    with pytest.raises(MonaictError, match=r"one patient in both training .* and test"):
        load_splits(tmp_path)


def test_one_patient_is_validated_on_a_block_that_is_in_no_training_series(tmp_path, capsys):
    write_series(tmp_path, "data/p/arterial", create_scan(20))
    write_series(tmp_path, "data/p/short", create_scan(2) + 5, z=[36, 38])
    splits = make_lists(tmp_path / "data", tmp_path / "list.json")[tmp_path / "list.json"]
    assert "one patient" in capsys.readouterr().err
    for loaded in (splits, load_splits(tmp_path / "list.json")):
        assert [case.slices for case in loaded.training] == [range(16)]
        assert [case.slices for case in loaded.validation] == [range(17, 20), range(2)]
    with pytest.raises(MonaictError, match="Provide more slices"):
        load_splits(tmp_path / "data/p/short/000.dcm")


@settings(max_examples=6)
@given(st.integers(2, 7), st.integers(0, 99), st.sampled_from([0, 0.3]))
def test_written_lists_read_back_and_each_patient_is_held_out_once(data_directory, tmp_path_factory, folds, seed, test):
    folds = min(folds, 5) if test else folds
    path = tmp_path_factory.mktemp("lists") / "list.json"
    lists = make_lists(data_directory, path, folds=folds, seed=seed, test=test)
    assert (
        list_case_paths(load_splits(path), data_directory) == list_case_paths(lists[path], data_directory)
        and "ID-" not in path.read_text()
    )
    for splits in lists.values():
        groups = [get_patients(cases) for _, cases in splits.items()]
        assert sum(map(len, groups)) == len(set().union(*groups)) == 7 or len(groups[0] | groups[1]) == 1
    held_out = [get_patients(splits.validation if test else splits.test) for splits in list(lists.values())[1:]]
    assert len(held_out) == folds and sum(map(len, held_out)) == len(set().union(*held_out)) == (5 if test else 7)


@settings(max_examples=12)
@given(st.text('\\tnu05c"\t\n\b ~é.', min_size=1, max_size=8).filter(lambda name: not name.startswith(".")))
@example("a\\train")
@example("\\u005c\\")
@example("~")
@example(" ")
def test_a_written_list_reopens_with_any_directory_name(tmp_path_factory, name):
    root = tmp_path_factory.mktemp("names")
    write_series(root, name, patient="P1")
    write_series(root, "other", patient="P2")
    make_lists(root, root / "list.json")
    assert name in {Path(entry["image"]).name for entry in read_with_json(root / "list.json")}
    splits = load_splits(root / "list.json")
    assert {case.image.path.name for case in splits.training + splits.validation} == {name, "other"}


def read_with_json(path):
    content = json.loads(path.read_text())
    return content["training"] + content["validation"]


@pytest.mark.parametrize("name", ["a\\b", "a\tb"])
def test_a_list_from_a_plain_json_writer_opens_with_escaped_names(name, tmp_path):
    write_series(tmp_path, name)
    assert load_list({"test": [name]}, tmp_path, tmp_path).test[0].image.path.name == name


def test_a_list_of_a_zip_archive_reopens(data_directory, tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for path in [*data_directory.glob("c/*"), *data_directory.glob("d/portal/*")]:
            archive.write(path, path.relative_to(data_directory).as_posix().removeprefix("c/"))
    (splits,) = make_lists(tmp_path / "export.zip", tmp_path / "list.json").values()
    assert list_case_paths(load_splits(tmp_path / "list.json"), tmp_path) == list_case_paths(splits, tmp_path)


def test_monai_reads_a_written_list_which_moves_with_its_data(data_directory, tmp_path):
    from monai.data import load_decathlon_datalist

    shutil.copytree(data_directory, tmp_path / "old" / "scans")
    make_lists(tmp_path / "old" / "scans", tmp_path / "old" / "list.json")
    with pytest.raises(MonaictError, match="already exists"):
        make_lists(data_directory, tmp_path / "old" / "list.json")
    path = (tmp_path / "old").rename(tmp_path / "new") / "list.json"
    entries = load_decathlon_datalist(path)
    assert [Path(entry["image"]) for entry in entries] == [case.image.path for case in load_splits(path).training]


@pytest.mark.slow
def test_mayo_is_five_pairs_of_three_patients_even_under_other_names(real_data, tmp_path):
    cases = read_splits(real_data / "mayo" / "pairs").training
    assert [(case.image.path.name, case.label.path.name) for case in cases] == [("quarter", "full")] * 5
    assert [case.patient[-1] for case in cases] == ["1", "1", "2", "2", "3"]
    for case in cases:
        shutil.copytree(case.image.path, tmp_path / case.image.path.parent.name / "y")
        shutil.copytree(case.label.path, tmp_path / case.image.path.parent.name / "x")
    assert [(c.image.path.name, c.label.path.name) for c in read_splits(tmp_path).training] == [("y", "x")] * 5


@pytest.mark.slow
def test_all_ldct_patients_are_paired_although_their_origins_differ(real_data):
    cases = [case for _, cases in read_splits(real_data / "ldct-pairs").items() for case in cases]
    assert [(case.image.path.name, case.label.path.name) for case in cases] == [("quarter", "full")] * 8


def test_a_real_150_kev_image_gets_its_prior(real_data):
    cases = read_splits(real_data / "phantoms" / "photon-counting").training
    assert {case.image.energy_kev: case.prior and case.prior.energy_kev for case in cases} == {70: None, 150: 70}


def test_the_routine_list_is_the_split_of_the_routine_directory(real_data):
    root = real_data / "routine"
    splits = load_splits(LIST_DIRECTORY / "routine.json", root)
    assert list_case_paths(splits, root) == list_case_paths(load_splits(root), root)
    assert [len(get_patients(cases)) for _, cases in splits.items()] == [30, 3, 2]
