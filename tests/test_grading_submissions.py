"""A class's submissions: archives as course sites export them, and files that are not machines."""

import io
import zipfile
from pathlib import Path

import pytest

import tmagent
from tmagent.grading import archive
from tmagent.machine.model import Case

CASES = [Case("a", "accept"), Case("b", "reject")]
CORRECT = "q a -> accept a S\n"
INCORRECT = "q b -> accept b S\n"
CALLER = "start: q\ncall: q helper.tm -> accept reject\n"
PDF = b"%PDF-1.7\n\xe2\xe3\xcf\xd3"

GRADESCOPE_METADATA = """---
submission_11:
  :submitters:
  - :name: Ada Lovelace
    :sid: '1815'
  - :name: "Kurt Gödel"
  :results:
    tests:
    - :name: not a student
submission_12:
  :submitters:
  - :name: Emil Post
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_zip(files, compression=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as zip_file:
        for name, data in files.items():
            zip_file.writestr(name, data)
    return content.getvalue()


@pytest.fixture(params=["class.zip", "class"])
def grade_files(request):
    """Grade the same files once as an archive and once as a directory."""

    def grade_class(files):
        Path("class.zip").write_bytes(make_zip(files))
        with zipfile.ZipFile("class.zip") as zip_file:
            zip_file.extractall("class")
        reports = tmagent.run_batch(request.param, CASES, engine="numpy")
        return {report.machine.partition("/")[2]: report for report in reports}

    return grade_class


def get_statuses(reports):
    return {name: report.status for name, report in reports.items()}


def test_canvas_export(grade_files):
    upload = make_zip({"hw/m.tm": INCORRECT, "hw/notes.pdf": PDF, "__MACOSX/hw/._m.tm": PDF})
    reports = grade_files(
        {
            "lovelaceada_1815_7001_m.tm": "\ufeff" + CORRECT.replace("\n", "\r\n"),
            "lovelaceada_1815_7002_proof.pdf": PDF,
            "postemil_LATE_1897_7003_proof.pdf": PDF,
            "turingalan_1912_7004_hw.zip": upload,
            "churchalonzo_1903_text.html": "<p>See my email.</p>",
        }
    )
    assert [(name, report.status, report.submitter) for name, report in reports.items()] == [
        ("churchalonzo_1903_text.html", "error", "churchalonzo"),
        ("lovelaceada_1815_7001_m.tm", "passed", "lovelaceada"),
        ("lovelaceada_1815_7002_proof.pdf", "skipped", "lovelaceada"),
        ("postemil_LATE_1897_7003_proof.pdf", "error", "postemil"),
        ("turingalan_1912_7004_hw.zip/hw/m.tm", "failed", "turingalan"),
        ("turingalan_1912_7004_hw.zip/hw/notes.pdf", "skipped", "turingalan"),
    ]


def test_moodle_export_with_equal_student_names(grade_files):
    reports = grade_files(
        {
            "Ada Lovelace_1_assignsubmission_file_/m.tm": CORRECT,
            "Ada Lovelace_1_assignsubmission_onlinetext_/onlinetext.html": "<p>Done.</p>",
            "Ada Lovelace_2_assignsubmission_file_/README.md": "I ran out of time.",
            "Emil Post_3_assignsubmission_file_m.txt": INCORRECT,
        }
    )
    assert [(report.submitter, report.status, report.score) for report in reports.values()] == [
        ("Ada Lovelace", "passed", 1),
        ("Ada Lovelace", "skipped", None),
        ("Ada Lovelace", "error", 0),
        ("Emil Post", "failed", 0),
    ]


def test_gradescope_export_gets_names_from_its_metadata(grade_files):
    reports = grade_files(
        {
            "export/submission_metadata.yml": GRADESCOPE_METADATA,
            "export/submission_11/m.tm": CORRECT,
            "export/submission_11/metadata.yml": ":status: processed",
            "export/submission_12/m.tm": INCORRECT,
        }
    )
    assert [(report.submitter, report.status) for report in reports.values()] == [
        ("Ada Lovelace, Kurt Gödel", "passed"),
        ("Emil Post", "failed"),
    ]


def test_non_machine_is_skipped_only_if_its_author_submitted_a_machine(grade_files):
    expected = {
        "hw/README.md": "skipped",
        "hw/ada.tm": "passed",
        "hw/ada.pdf": "skipped",
        "hw/alan.txt": "error",
        "hw/emil/machine.tm": "passed",
        "hw/emil/report.pdf": "skipped",
        "hw/kurt/report.pdf": "error",
        "hw/late/alonzo.tm": "passed",
        "hw/late/rozsa.tm": "passed",
        "hw/late/stephen.pdf": "error",
    }
    contents = {".tm": CORRECT, ".pdf": PDF, ".md": "Homework 3", ".txt": "First move right."}
    reports = grade_files({name: contents[Path(name).suffix] for name in expected})
    assert get_statuses(reports) == expected


def test_submission_calls_only_its_own_files_by_their_original_names(grade_files):
    reports = grade_files(
        {
            "ada_1_7001_main.tm": CALLER,
            "ada_1_7002_helper-1.tm": CORRECT,
            "alan_2_7003_main.tm": CALLER,
            "emil_3_7004_hw.zip": make_zip({"hw/main.tm": CALLER, "hw/helper.tm": INCORRECT}),
        }
    )
    assert [(report.status, report.flags) for report in reports.values()] == [
        ("passed", ()),
        ("skipped", ()),
        ("error", ()),
        ("skipped", ()),
        ("failed", ()),
    ]


def test_call_of_a_machine_that_may_be_another_authors_is_flagged(grade_files):
    reports = grade_files(
        {
            "ada/main.tm": CALLER,
            "ada/helper.tm": CORRECT,
            "alan.tm": CALLER.replace("helper.tm", "emil"),
            "emil.tm": CORRECT,
            "kurt.tm": CALLER.replace("helper.tm", "anbncn"),
        }
    )
    assert {name: (report.status, *report.flags) for name, report in reports.items()} == {
        "ada/main.tm": ("passed",),
        "ada/helper.tm": ("skipped",),
        "alan.tm": ("passed", "it calls emil.tm, which may not be its author's"),
        "emil.tm": ("passed",),
        "kurt.tm": ("failed", "it calls the bundled machine anbncn"),
    }


@pytest.mark.parametrize("path", [".", "main.tm"])
def test_submission_cannot_call_the_solution(path):
    Path("main.tm").write_text(CALLER)
    Path("helper.tm").write_text("input-alphabet: a b\ncompare: verdicts\n" + CORRECT)
    [report] = tmagent.run_batch(path, against="helper.tm", up_to=1, engine="numpy")
    assert "no file or bundled machine called 'helper.tm'" in report.error
    assert {report.status for report in tmagent.run_batch(path, engine="numpy")} == {"ran"}


def test_submission_cannot_call_a_bundled_solution():
    Path("main.tm").write_text(CALLER.replace("helper.tm", "anbncn"))
    [report] = tmagent.run_batch("main.tm", against="anbncn", up_to=1, engine="numpy")
    assert (report.status, report.score) == ("error", 0)


def test_submission_given_by_its_path_is_flagged_for_calling_a_sibling():
    Path("main.tm").write_text(CALLER)
    Path("helper.tm").write_text(CORRECT)
    [report] = tmagent.run_batch("main.tm", CASES, engine="numpy")
    assert report.flags == ("it calls helper.tm, which may not be its author's",)


def test_damaged_upload_is_an_error_of_its_author_only(grade_files):
    reports = grade_files({"ada.tm": CORRECT, "alan.zip": b"PK\3\4", "emil.zip": make_zip({})})
    assert get_statuses(reports) == {"ada.tm": "passed", "alan.zip": "error", "emil.zip": "error"}


def test_non_machines_are_skipped_if_nothing_is_being_graded():
    files = {"m.tm": CORRECT, "paper.pdf": PDF, "script.py": "import os\ndef main(): pass"}
    Path("all.zip").write_bytes(make_zip(files))
    reports = tmagent.run_batch("all.zip", engine="numpy")
    assert [report.status for report in reports] == ["ran", "skipped", "skipped"]


def test_member_that_cannot_be_unpacked_is_an_error():
    content = make_zip({"ada.tm": CORRECT, "alan.tm": INCORRECT}, zipfile.ZIP_STORED)
    Path("crc.zip").write_bytes(content.replace(b"accept b", b"accept c"))
    Path("lzma.zip").write_bytes(make_zip({"emil.tm": CORRECT}, zipfile.ZIP_LZMA))
    correct, damaged, lzma = tmagent.run_batch(["crc.zip", "lzma.zip"], CASES, engine="numpy")
    assert correct.status == "passed"
    assert "cannot unpack it" in damaged.error
    assert "compression method" in lzma.error


@pytest.mark.parametrize(
    ("limit_name", "limit", "message"),
    [
        ("ARCHIVE_LIMITS", archive.ARCHIVE_LIMITS._replace(file_count=3), "4 files"),
        ("ARCHIVE_LIMITS", archive.ARCHIVE_LIMITS._replace(unpacked_bytes=10), "bytes unpacked"),
        ("MAX_TEXT_CHARACTERS", 10, "characters of text"),
    ],
)
def test_archive_over_a_limit_is_refused(monkeypatch, limit_name, limit, message):
    monkeypatch.setattr(archive, limit_name, limit)
    upload = make_zip({"m.tm": CORRECT, "n.tm": CORRECT})
    Path("class.zip").write_bytes(make_zip({"ada.tm": CORRECT, "alan.zip": upload}))
    with pytest.raises(tmagent.InputError, match=message):
        tmagent.run_batch("class.zip", CASES)


def test_upload_over_a_limit_does_not_stop_the_class(monkeypatch):
    limits = archive.NESTED_ARCHIVE_LIMITS._replace(unpacked_bytes=1000)
    monkeypatch.setattr(archive, "NESTED_ARCHIVE_LIMITS", limits)
    upload = make_zip({"m.tm": " " * 2000})
    Path("class.zip").write_bytes(make_zip({"ada.tm": CORRECT, "alan.zip": upload}))
    correct, oversized = tmagent.run_batch("class.zip", CASES, engine="numpy")
    assert correct.status == "passed"
    assert "2,000 bytes unpacked; the limit is 1,000" in oversized.error
