"""What OUTPUT and the destination hold after late, repeated and failed input, and after restarts."""

import shutil

import numpy as np
import pydicom
import pytest
from pydicom import uid

from monaict.dicom_node import spool
from monaict.dicom_node.node import FAILURE_REPORT_NAME, DicomNode
from monaict.dicom_node.settings import NodeSettings
from monaict.dicom_node.spool import Stage
from monaict.utils.errors import MonaictError
from monaict.workflows.denoise import denoise_files
from tests.builders import (
    SliceMixingNetwork,
    create_offset_network,
    create_random_network,
    read_all_series,
    snapshot_directory,
    write_vmi_study,
)
from tests.dicom_node.peers import (
    OFFSET_HU,
    Archive,
    advance_time,
    create_images,
    drain_spool,
    list_spooled_files,
    open_node,
    process_until,
    read_output,
    send_images,
    stack_hu,
    wait_until,
)
from tests.io.builders import create_scan, get_dciodvfy_errors, save_dicom, write_enhanced

HU = create_scan(5)
SETTLE_TIMEOUT_S = NodeSettings().settle_timeout_s


def process_until_stored(node):
    def is_stored():
        return all(s.stage is Stage.STORED and not s.has_new_instances for s in node.spool.list_series())

    process_until(node, is_stored)


def assert_equal_series(first, second):
    def list_contents(images):
        return sorted((image.SeriesInstanceUID, image.SOPInstanceUID, image.PixelData) for image in images)

    assert list_contents(first) == list_contents(second)


def test_a_series_is_stored_forwarded_and_deleted_only_after_the_idle_timeout(tmp_path, archive):
    with open_node(tmp_path, archive=archive, idle_timeout_s=1000) as node:
        assert send_images(node, create_images(HU)) == [0] * 5
        assert not node.process_next_series()
        advance_time(node, 1000)
        drain_spool(node)
    (output,) = read_output(tmp_path)
    np.testing.assert_array_equal(stack_hu(output), HU + OFFSET_HU)
    assert_equal_series(output, archive.images)
    assert all(image.file_meta.MediaStorageSOPInstanceUID == image.SOPInstanceUID for image in output)
    assert not list_spooled_files(tmp_path)


def test_the_output_has_no_new_conformance_error(tmp_path, program):
    program("dciodvfy")
    (image,) = create_images(HU[:1])
    with open_node(tmp_path / "out") as node:
        send_images(node, [image])
        drain_spool(node)
    (path,) = tmp_path.glob("out/study-*/*/*.dcm")
    assert get_dciodvfy_errors(path) <= get_dciodvfy_errors(save_dicom(image, tmp_path / "in.dcm"))


def test_late_and_repeated_instances_complete_the_one_series_across_restarts(tmp_path, archive):
    images = create_images(HU)
    for batch in ([images[0], images[3], images[0]], images[2:], images[1:2], images):
        with open_node(tmp_path, archive=archive) as node:
            send_images(node, batch)
            drain_spool(node)
    (output,) = read_output(tmp_path)
    np.testing.assert_array_equal(stack_hu(output), HU + OFFSET_HU)
    assert_equal_series(output, archive.images)  # so each instance was sent once
    assert len(archive.list_series()) == 1


def test_changed_pixels_give_a_complete_new_series_and_never_reuse_a_uid(tmp_path, archive):
    corrected_hu = HU + 50 * (np.arange(5) == 2)[:, None, None]
    with open_node(tmp_path, archive=archive) as node:
        for batch in (create_images(HU), create_images(corrected_hu)[2:3]):
            send_images(node, batch)
            drain_spool(node)
    first, second = archive.list_series()
    np.testing.assert_array_equal(stack_hu(first), HU + OFFSET_HU)
    np.testing.assert_array_equal(stack_hu(second), corrected_hu + OFFSET_HU)
    assert len({image.SOPInstanceUID for image in archive.images}) == 10
    assert_equal_series(*read_output(tmp_path), second)


def test_a_repeated_enhanced_instance_changes_nothing(tmp_path, archive):
    image = pydicom.dcmread(write_enhanced(tmp_path / "in.dcm", HU))
    with open_node(tmp_path / "out", archive=archive) as node:
        for _ in range(2):
            send_images(node, [image])
            drain_spool(node)
    np.testing.assert_array_equal(*read_all_series(next(tmp_path.glob("out/study-*"))), HU + OFFSET_HU)
    assert_equal_series(*read_output(tmp_path / "out"), archive.images)


def test_a_routing_loop_ends(tmp_path, archive):
    images = create_images(HU)
    with open_node(tmp_path, archive=archive) as node:
        send_images(node, images)
        drain_spool(node)
        snapshot = snapshot_directory(tmp_path)
        assert send_images(node, [*archive.images, *images]) == [0] * 10  # the archive returns the whole study
        drain_spool(node)
    assert snapshot_directory(tmp_path) == snapshot and len(archive.images) == 5


def test_a_series_whose_output_was_removed_is_forwarded_again_with_the_same_uids(tmp_path, archive):
    with open_node(tmp_path, archive=archive) as node:
        for _ in range(2):
            send_images(node, create_images(HU))
            drain_spool(node)
            shutil.rmtree(*tmp_path.glob("study-*"))
    assert_equal_series(archive.images[:5], archive.images[5:])


def test_late_slices_recompute_their_neighbours_before_anything_is_forwarded(tmp_path, archive):
    images = create_images(HU, SliceThickness=2)
    for index, image in enumerate(images):
        save_dicom(image, tmp_path / "in" / f"{index}.dcm")
    (expected,) = read_all_series(*denoise_files(tmp_path / "in", tmp_path / "expected", model=SliceMixingNetwork()))
    assert np.abs(expected - HU).max() > 5
    with open_node(tmp_path / "out", SliceMixingNetwork(), archive) as node:
        for batch in (images[:3], images[3:]):
            send_images(node, batch)
            process_until_stored(node)
        assert not archive.images
        advance_time(node, SETTLE_TIMEOUT_S)
        drain_spool(node)
        send_images(node, images[2:3])  # a repeat without its neighbours must not replace the stored image
        advance_time(node, SETTLE_TIMEOUT_S)
        drain_spool(node)
    np.testing.assert_array_equal(stack_hu(archive.images), expected)
    assert_equal_series(*read_output(tmp_path / "out"), archive.images)


@pytest.mark.parametrize("energies", [("50", "70"), ("70", "50")])
def test_a_vmi_gets_its_prior_in_either_order_of_arrival(tmp_path, archive, energies):
    network = create_random_network("pkaid_net")
    write_vmi_study(tmp_path / "in")
    denoise_files(tmp_path / "in", tmp_path / "expected", model=network)
    images = {energy: list(map(pydicom.dcmread, (tmp_path / "in" / energy).rglob("*.dcm"))) for energy in energies}
    for image in (*images["50"], *images["70"]):
        image.StudyInstanceUID, image.PatientID = "1.2.3", "P4711"
    for energy in energies:
        with open_node(tmp_path / "out", network, archive) as node:
            send_images(node, images[energy])
            process_until_stored(node)
    assert not archive.images
    with open_node(tmp_path / "out", network, archive) as node:
        advance_time(node, SETTLE_TIMEOUT_S)
        drain_spool(node)
        send_images(node, images["50"])  # a repeat without the prior must not replace the guided result
        advance_time(node, SETTLE_TIMEOUT_S)
        drain_spool(node)
    outputs = read_output(tmp_path / "out")
    assert '"prior"' in outputs[0][0].DerivationDescription
    for output, expected in zip(outputs, read_all_series(tmp_path / "expected"), strict=True):
        np.testing.assert_array_equal(stack_hu(output), expected)
    assert_equal_series([*outputs[0], *outputs[1]], archive.images)
    assert not list_spooled_files(tmp_path / "out")


def test_forwarding_waits_for_the_destination_and_negotiates_implicit_vr(tmp_path):
    with Archive(uid.ImplicitVRLittleEndian) as archive:
        with open_node(tmp_path, archive=archive) as node:
            send_images(node, create_images(HU))
            process_until_stored(node)
            (series,) = node.spool.list_series()
            wait_until(lambda: series.retry_delay_s >= 2)
            assert "cannot be reached" in series.error_message and len(list_spooled_files(tmp_path)) == 5
        with open_node(tmp_path, create_offset_network(-100), archive.start()) as node:  # the result is not recomputed
            drain_spool(node)
    np.testing.assert_array_equal(stack_hu(archive.images), HU + OFFSET_HU)
    assert archive.images[0].file_meta.TransferSyntaxUID == uid.ImplicitVRLittleEndian


def test_a_partly_forwarded_series_is_completed_before_it_is_revised(tmp_path, archive):
    archive.capacity = 2
    with open_node(tmp_path, archive=archive) as node:
        send_images(node, create_images(HU))
        process_until(node, lambda: archive.refusal_count)
        send_images(node, create_images(HU + 20))
    with open_node(tmp_path, archive=archive) as node:
        advance_time(node, 1)
        assert not node.process_next_series()
        archive.capacity = None
        drain_spool(node)
    assert [len(series) for series in archive.list_series()] == [5, 5]


def test_input_that_cannot_be_denoised_is_kept_and_reported_until_it_is_repaired(tmp_path, capsys):
    images, damaged_images = create_images(HU), create_images(HU)
    damaged_images[1].PixelData = damaged_images[1].PixelData[:100]
    with open_node(tmp_path) as node:
        assert send_images(node, [*damaged_images, *create_images(HU, series="b")]) == [0] * 10
        process_until(node, lambda: [series.stage for series in node.spool.list_series()] == [Stage.FAILED])
        assert len(list_spooled_files(tmp_path)) == 5 and len(read_output(tmp_path)) == 1
        assert "is cut off or damaged" in (tmp_path / FAILURE_REPORT_NAME).read_text()
        assert "The input is kept in" in capsys.readouterr().err
        send_images(node, images[1:2])
        drain_spool(node)
    assert list(map(len, read_output(tmp_path))) == [5, 5] and not (tmp_path / FAILURE_REPORT_NAME).exists()


def test_a_crash_while_output_is_replaced_loses_neither_old_nor_new_images(tmp_path, monkeypatch):
    images, move_path = create_images(HU), spool.move_path

    def crash_after_backup(source, target):
        if "replaced" not in target.parts:
            raise KeyboardInterrupt
        move_path(source, target)

    with open_node(tmp_path) as node, monkeypatch.context() as patch:
        send_images(node, images[:3])
        drain_spool(node)
        send_images(node, images[3:])
        patch.setattr(spool, "move_path", crash_after_backup)
        with pytest.raises(KeyboardInterrupt):
            drain_spool(node)
    assert not read_output(tmp_path)
    with open_node(tmp_path) as node:
        drain_spool(node)
    np.testing.assert_array_equal(stack_hu(*read_output(tmp_path)), HU + OFFSET_HU)


def test_an_invalid_strength_is_refused_at_start_up(tmp_path):
    with pytest.raises(MonaictError, match="strength must be"):
        DicomNode(tmp_path, NodeSettings(port=0), create_offset_network(0), strength=3)
