"""RED-CNN on one slice, against the runtimes that could run its export."""

from tests.benchmarks import runtimes
from tests.benchmarks.case import MONAICT_COLUMN, Case, Table, format_speed_up

LITE = "monaict, redcnn-lite"


def format_lite_speed_up(row):
    peers = {column: result for column, result in row.items() if column not in (MONAICT_COLUMN, LITE)}
    return format_speed_up(peers | {MONAICT_COLUMN: row[LITE]}) if LITE in row else ""


def create_table(quick):
    standard_shape, odd_shape, large_shape = (
        ((1, 64, 64), (1, 33, 47), (1, 96, 96)) if quick else ((1, 512, 512), (1, 333, 401), (1, 1024, 1024))
    )
    cases = runtimes.create_cases("redcnn", standard_shape)
    cases.append(Case(cases[0].row, LITE, runtimes.time_monaict, {"model": "redcnn-lite", "shape": standard_shape}))
    for shape in (odd_shape, large_shape):
        cases += runtimes.create_cases("redcnn", shape, (MONAICT_COLUMN, "OpenVINO"))
    summaries = {
        "Speed-up": lambda row: format_speed_up({column: result for column, result in row.items() if column != LITE}),
        "Lite's speed-up": format_lite_speed_up,
    }
    return Table("96 channels, one slice", cases, summaries)
