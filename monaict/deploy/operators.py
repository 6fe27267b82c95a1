"""The App SDK operators that CT denoising needs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from monai.deploy.core import Fragment, Image, Operator, OperatorSpec
from monai.deploy.core.domain.dicom_series import DICOMSeries
from monai.deploy.core.domain.dicom_study import DICOMStudy
from monai.deploy.operators import DICOMDataLoaderOperator, MonaiBundleInferenceOperator

from monaict.io import DiscoveryResult
from monaict.io.dicom.pixels import open_dicom
from monaict.transforms.slab import get_denoised_slab


class HeaderLoaderOperator(DICOMDataLoaderOperator):
    """Emits the DICOM series of `discovery` for the SDK's selector, each with its first header and no pixels.

    The SDK's own loader holds the whole study in memory, and drops repeated positions and files with no preamble.
    """

    def __init__(self, fragment: Fragment, *args: Any, discovery: DiscoveryResult, **kwargs: Any) -> None:
        self.discovery = discovery
        super().__init__(fragment, *args, **kwargs)

    def load_data_to_studies(self, input_path: Path) -> list[DICOMStudy]:
        studies: dict[str, DICOMStudy] = {}
        for series in self.discovery.series:
            if series.format != "dicom":
                continue
            with open_dicom(series.files[0]) as (_, header):
                study = studies.setdefault(series.study_key, DICOMStudy(header.get("StudyInstanceUID", "")))
                self.populate_study_attributes(study, header)
                sdk_series = DICOMSeries(header.get("SeriesInstanceUID", ""))
                self.populate_series_attributes(sdk_series, header)
                sdk_series.add_sop_instance(header)
            sdk_series.monaict_name = series.name
            study.add_series(sdk_series)
        return list(studies.values())


class DenoiseOperator(Operator):
    """Calls `denoise` with the names of the selected series. Stores any exception in `error` for the app."""

    def __init__(self, fragment: Fragment, *args: Any, denoise: Callable[[list[str]], object], **kwargs: Any) -> None:
        self.denoise = denoise
        self.error: Exception | None = None
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("study_selected_series_list")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        studies = op_input.receive("study_selected_series_list") or []
        try:
            self.denoise([selection.series.monaict_name for study in studies for selection in study.selected_series])
        except Exception as error:
            self.error = error


class HounsfieldBundleOperator(MonaiBundleInferenceOperator):
    """The SDK's bundle operator for an exported `model.ts`, emitting float32 HU where the SDK's emits uint8."""

    def _send_output(self, value: np.ndarray, name: str, metadata: dict, op_output: Any, context: Any) -> None:
        op_output.emit(Image(get_denoised_slab({"pred": value}), metadata=metadata), name)
