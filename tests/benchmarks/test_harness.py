from tests.benchmarks import harness
from tests.benchmarks.case import MONAICT_COLUMN, Case, Result, Table


def allocate_memory(megabytes):
    return len(b"x" * megabytes * 10**6) / 1e9


def test_a_case_reports_its_result_and_a_failure_does_not_stop_later_cases(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(harness, "BUILD", tmp_path)
    assert harness.measure_case(Case("row", MONAICT_COLUMN, allocate_memory, {"megabytes": None})) is None
    assert "TypeError" in capsys.readouterr().err
    result = harness.measure_case(Case("row", MONAICT_COLUMN, allocate_memory, {"megabytes": 200}))
    assert result.seconds == 0.2
    assert result.peak_mb > 200


def test_a_table_replaces_its_section_and_gives_no_ratio_if_a_peer_failed(tmp_path):
    table = Table("Size", [Case(row, column, allocate_memory) for row in "ab" for column in (MONAICT_COLUMN, "P", "Q")])
    times = [Result(0.5, 1200), Result(3, 10), Result(2, 10), Result(1, 10), None, Result(9, 10)]
    results = {(case.row, case.column): result for case, result in zip(table.cases, times, strict=True)}
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- t -->\nold\n<!-- /t -->\nafter\n")
    harness.replace_section(page, "t", harness.format_results(table, results))
    assert [line for line in page.read_text().splitlines() if line] == [
        "before",
        "<!-- t -->",
        "| Size | monaict | P | Q | Speed-up |",
        "| --- | --- | --- | --- | --- |",
        "| a | 500 ms, 1,200 MB | 3 s, 10 MB | 2 s, 10 MB | 4.0x |",
        "| b | 1 s, 10 MB | failed | 9 s, 10 MB |  |",
        "<!-- /t -->",
        "after",
    ]
