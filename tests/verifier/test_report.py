from sdlm.verifier import Check, Fault, Report, Status

PASSED_CHECK = Check("manifest", "claim", Status.PASSED)
SKIPPED_CHECK = Check("selection", "claim", Status.NOT_CHECKED, reason="raw/ is missing")
FAILED_CHECK = Check("rating", "claim", Status.FAILED, (Fault("incorrect rating", 7, ("row 0\nrow 1",)),))


def test_report_repr_has_the_check_count_and_total_row_count():
    report = Report("release", "source", {"train": 1000, "test": 24}, (PASSED_CHECK, SKIPPED_CHECK))
    assert repr(report) == "Report(ok=True, checks=2, rows=1024)"


def test_report_repr_names_only_the_failed_checks():
    checks = (PASSED_CHECK, FAILED_CHECK, SKIPPED_CHECK, Check("ids", "claim", Status.FAILED))
    assert (
        repr(Report("release", "source", {}, checks)) == "Report(ok=False, checks=4, rows=0, failed=['rating', 'ids'])"
    )


def test_check_repr_has_the_status_and_fault_count():
    assert repr(FAILED_CHECK) == "Check(name='rating', status='failed', faults=1)"
    assert repr(SKIPPED_CHECK) == "Check(name='selection', status='not checked', faults=0)"
