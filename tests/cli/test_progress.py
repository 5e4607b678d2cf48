from demur.cli import progress


def test_short_steps_in_a_row_are_not_silent_in_a_log(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    shown = progress.TerminalProgress()
    for title in ("First", "Second"):
        with shown.steps(title, 4) as advance:
            for _ in range(4):
                now += 6
                advance(1)
    assert capsys.readouterr().err.splitlines() == ["Second: 50%, about 1 min left"]
