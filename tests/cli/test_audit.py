import csv
import json
from pathlib import Path
from time import process_time
from timeit import repeat

import pytest
from scipy.stats import beta

from demur.monitoring.audit import draw, single_images
from demur.monitoring.log_reader import read_logs
from support import tiny
from support.review import fresh
from support.server import serve

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "decision_log_v1.jsonl"


@pytest.fixture(scope="module")
def log(tiny_bundle, site, tmp_path_factory):
    """The site's 600 images, of which 50 were sent twice, as a real server logged them."""
    file = tmp_path_factory.mktemp("log") / "decisions.jsonl"
    images = [path.read_bytes() for path in sorted(site.glob("*/*.png"))]
    with serve(tiny_bundle, "--decision-log", file) as server:
        for start in [*range(0, 600, 50), 0]:
            server.predict_batch(images[start : start + 50]).raise_for_status()
    return file


@pytest.fixture
def rows(demur, log, site, tmp_path):
    """A sample of 200, labelled as the model answered."""
    sheet = tmp_path / "sample.csv"
    assert demur("audit", log, "--sample", sheet, "--size", 200, "--images", site).code == 0
    answers = {r["image_sha256"]: r["answer"]["label"] for r in records(log)}
    return [row | {"label": answers[row["image_sha256"]]} for row in read(sheet)]


@pytest.fixture
def report(demur, log, tmp_path):
    def run(rows, *, edit=str, **dialect):
        sheet = tmp_path / "labelled.csv"
        with sheet.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], **dialect)
            writer.writeheader()
            writer.writerows(rows)
        sheet.write_text(edit(sheet.read_text()))
        return demur("audit", log, "--labels", sheet, "--json")

    return run


def accepted(records):
    return (case for case in single_images(records) if case.verdict.label)


def records(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def read(sheet):
    return list(csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines()))


def test_true_labels_give_the_errors_and_the_exact_bound(rows, report):
    truthful = [row | {"label": Path(row["file"]).parent.name} for row in rows]
    errors = sum(a != b for a, b in zip(rows, truthful, strict=True))
    result = report(truthful).json()
    assert 0 < errors == result["errors"] == len(result["mistakes"])
    assert result["upper_bound"] == pytest.approx(beta.ppf(0.95, errors + 1, 200 - errors))
    assert result["lower_bound"] == pytest.approx(beta.ppf(0.05, errors, 201 - errors))


@pytest.mark.parametrize(
    ("wrong", "verdict", "code"), [(4, "confirmed", 0), (5, "inconclusive", 0), (16, "refuted", 3)]
)
def test_the_verdict_follows_the_bounds(rows, report, wrong, verdict, code):
    run = report([row | {"label": "other"} for row in rows[:wrong]] + rows[wrong:])
    assert (json.loads(run.out)["verdict"], run.code) == (verdict, code)


def test_skipping_or_deleting_hard_cases_cannot_confirm(rows, report):
    result = report([row | {"label": ""} for row in rows[:3]] + rows[6:]).json()
    assert (result["verdict"], result["sampled"], result["labelled"]) == ("inconclusive", 200, 194)


@pytest.fixture
def critical_rows(demur, log, site, tmp_path):
    """A sample of 500 of all answers, truly labelled. `answered` is the model's label."""
    sheet, flags = tmp_path / "all.csv", ["--size", 500, "--images", site, "--critical", "blue"]
    assert demur("audit", log, "--sample", sheet, *flags).code == 0
    answers = {r["image_sha256"]: r["answer"]["label"] for r in records(log)}
    return [
        row | {"label": Path(row["file"]).parent.name, "answered": answers[row["image_sha256"]]}
        for row in read(sheet)
    ]


def test_the_critical_bound_counts_withheld_images_and_the_risk_does_not(critical_rows, report):
    blue = [row["answered"] for row in critical_rows if row["label"] == "blue"]
    misses, result = blue.count("red") + blue.count("green"), report(critical_rows).json()
    assert None in blue
    assert result["sampled"] == sum(bool(row["answered"]) for row in critical_rows) < 500
    found = result["critical"]
    assert (found["verdict"], found["labelled"], found["errors"]) == (
        "confirmed",
        len(blue),
        misses,
    )
    assert found["upper_bound"] == pytest.approx(beta.ppf(0.95, misses + 1, len(blue) - misses))


def test_critical_misses_refute_only_once_no_blank_could_outweigh_them(critical_rows, report):
    rows = [row | {"label": row["answered"] or "red"} for row in critical_rows]
    for row in [row for row in rows if row["answered"] == "blue"][20:]:
        row["label"] = ""
    for row in [row for row in rows if row["answered"] == "red"][:9]:
        row["label"] = "blue"
    assert report(rows).json()["critical"]["verdict"] == "inconclusive"  # The blanks may be blue.
    run = report([row | {"label": row["label"] or "green"} for row in rows])
    assert (json.loads(run.out)["critical"]["verdict"], run.code) == ("refuted", 3)


def test_deleted_rows_cannot_confirm_the_critical_bound(critical_rows, report):
    assert report(critical_rows[20:]).json()["critical"]["verdict"] == "inconclusive"


def test_the_critical_classes_must_be_the_models_and_the_sheets(demur, log, rows, report, tmp_path):
    assert report(rows).json()["critical"] is None
    for flags, words in (
        (["--sample", tmp_path / "new.csv", "--critical", "red"], "are not red"),
        (["--sample", tmp_path / "new.csv", "--critical", "pink"], "the classes are"),
        (["--labels", tmp_path / "labelled.csv", "--critical", "blue"], "not drawn with"),
    ):
        run = demur("audit", log, *flags)
        assert (run.code, words in run.err) == (2, True), run.err


def test_a_sheet_reads_the_same_after_a_spreadsheet(rows, report):
    mangled = [
        row | {"id": "1,2E+31", "time": "25.12.26 16:00", "label": f" {row['label'].title()}"}
        for row in reversed(rows + rows[:1])
    ]
    run = report(mangled, delimiter=";", edit=lambda t: f"\ufeffAudit;;\n;;\n{t.upper()};;;\n")
    assert run.json() == report(rows).json()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"label": "rde"}, "line 202: 'rde' is not one of red, green, blue, other"),
        ({"label": "other"}, "line 202: an earlier row labels this case"),
        ({"case": "17"}, "line 202: '17' is not a case"),
        ({"case": f"case-1-of-200-{'0' * 16}"}, "line 202: the case is not in these logs"),
    ],
)
def test_a_bad_row_is_named(rows, report, change, words):
    run = report([*rows, rows[0] | change])
    assert (run.code, words in run.err) == (1, True), run.err


def test_a_sheet_is_blind_and_never_overwritten(demur, log, tmp_path):
    demur("audit", log, "--sample", sheet := tmp_path / "sheet.csv")
    written = sheet.read_text()
    assert not any(name in written for name in ("red", "green", "blue"))
    assert "no labels" in demur("audit", log, "--labels", sheet).err
    assert demur("audit", log, "--sample", sheet, "--seed", 1).code == 2
    assert sheet.read_text() == written


def test_the_sample_is_uniform_over_distinct_images(log):
    cases = list(accepted(read_logs([log], warn=pytest.fail)))
    everything = draw(cases, size=1000, seed=0)
    assert len(everything) == len({case.record.image_sha256 for case in cases}) < len(cases)
    assert [c.key for c in draw(cases[::-1], size=9, seed=0)] == [c.key for c in everything[:9]]
    twice = {case.key for case in cases[-40:]}
    drawn = [case.key in twice for seed in range(40) for case in draw(cases, size=50, seed=seed)]
    assert sum(drawn) / len(drawn) == pytest.approx(40 / len(everything), abs=0.02)


def test_drawing_a_sample_costs_less_than_parsing_the_log_s_json(log):
    def seconds(work):
        return min(repeat(work, number=1, repeat=9, timer=process_time))

    drawing = seconds(lambda: draw(accepted(read_logs([log], warn=pytest.fail)), size=50, seed=0))
    assert drawing < seconds(lambda: records(log))


def test_format_1_is_read_whole_with_its_torn_last_line(demur, tmp_path):
    run = demur("audit", FORMAT_1, "--referred", sheet := tmp_path / "referred.csv")
    assert (run.code, "cut short" in run.err) == (0, True)
    assert [(r["id"], r["source"], r["reasons"]) for r in read(sheet)] == [
        ("'=2+2", "bench-1", "low_confidence")
    ]


def test_one_certificate_is_audited_at_a_time(demur, tmp_path):
    run = demur("audit", FORMAT_1, "--sample", sheet := tmp_path / "sheet.csv")
    assert (run.code, "--risk 0.05" in run.err, "--risk 0.1" in run.err) == (2, True, True)
    assert (
        "No answer to audit"
        in demur("audit", FORMAT_1, "--sample", sheet, "--since", "2999-01-01").err
    )
    assert "It takes 29" in demur("audit", FORMAT_1, "--sample", sheet, "--risk", 0.1).err
    assert [row["id"] for row in read(sheet)] == ["second"]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text + "\n", "Line 4 of"),
        (lambda text: text.replace('"format_version":1', '"format_version":2'), "Upgrade"),
        (lambda text: text.replace("\n", "\r"), "not a decision record"),
        (lambda text: text.replace('version":1', 'version":"1"'), "not a decision record"),
        (lambda text: "path,label", "not a decision record"),
    ],
)
def test_any_other_damage_to_a_log_is_an_error(demur, tmp_path, edit, words):
    (log := tmp_path / "log").write_text(edit(FORMAT_1.read_text()))
    run = demur("audit", log, "--referred", sheet := tmp_path / "sheet.csv")
    assert (run.code, words in run.err, sheet.exists()) == (1, True, False)


def test_an_infinite_score_does_not_spoil_its_line(tmp_path):
    line = FORMAT_1.read_text().splitlines()[0]
    (log := tmp_path / "log").write_text(f'{line}\n{line[:-1]},"score":Infinity}}\n')
    plain, infinite = read_logs([log], warn=pytest.fail)
    assert plain == infinite


def test_it_draws_one_image_of_a_group_before_it_looks_at_the_decision(
    demur, tiny_bundle, tmp_path
):
    log, sheet = tmp_path / "log", tmp_path / "sheet.csv"
    for colour in (tiny.RED, tiny.AMBIGUOUS):  # A restart keeps the key of the groups.
        with serve(tiny_bundle, "--decision-log", log) as server:
            for group in range(60):
                files = [fresh(colour) for _ in range(3)]
                named = {"X-Request-ID": str(group)}
                server.predict_batch(files, group=f"patient {group}", headers=named)
    assert "patient" not in log.read_text()
    assert demur("audit", log, "--sample", sheet).code == 0
    groups, places = zip(*(row["id"].split("-") for row in read(sheet)), strict=True)
    assert 15 < len(groups) == len({*groups}) < 45
    assert len({*places}) > 1
