import math
from dataclasses import fields
from pathlib import Path

import pytest

from demur import UsageError
from demur.server.ray_serve import application
from demur.server.settings import Settings, parse_settings

COUNTS = [
    *("workers", "threads", "batch_size", "max_body_bytes", "max_pixels"),
    *("max_batch_images", "max_queue", "max_bytes_in_flight", "max_connections"),
    *("max_review_bytes", "max_decode_bytes"),
]
SECONDS = ["drain_time", "shutdown_timeout", "read_timeout", "keep_days", "lease_time"]
WRONG = [
    *((name, value) for name in COUNTS for value in (0, -1, 1.5, math.nan, True, "many")),
    *((name, value) for name in SECONDS for value in (-1, math.nan, math.inf, True)),
    *((name, None) for name in SECONDS if name != "keep_days"),
    *(("max_risk", value) for value in (0, 1, 5, math.nan)),
    *(("port", value) for value in (-1, 65536)),
    *((name, "gpu") for name in ("runtime", "device", "precision", "console")),
    *((name, value) for name in ("models", "api_keys", "sources") for value in ("ab", [""], [1])),
    *(("audit_share", value) for value in (-0.1, 2, math.nan)),
    *((name, 0) for name in ("read_timeout", "keep_days", "lease_time")),
    *(
        ("cors_origins", [value])
        for value in ("lab.example", "https://a/app", "https://*.a", "null")
    ),
    ("decision_log", 3),
]


@pytest.mark.parametrize(("name", "value"), WRONG)
def test_a_wrong_value_is_refused_by_its_name(name, value):
    with pytest.raises(UsageError, match=rf"setting {name} cannot be .*(should|not a valid)"):
        Settings(**{name: value})


def test_every_numeric_setting_is_tried_above():
    numeric = {each.name for each in fields(Settings) if type(each.default) in (int, float)}
    assert numeric <= {name for name, _ in WRONG}


def test_lists_and_paths_may_come_in_their_usual_forms():
    settings = Settings(models=[Path("a"), "b"], decision_log="log", max_body_bytes=1e6)
    assert settings.models == (Path("a"), "b")
    assert (settings.decision_log, settings.max_body_bytes) == (Path("log"), 1_000_000)


def test_an_origin_is_spelt_as_a_browser_sends_it():
    typed = parse_settings(
        {"cors_origins": "HTTPS://Lab.example:443/, http://a:80, http://a:8080,*"}
    )
    assert typed.cors_origins == ("https://lab.example", "http://a", "http://a:8080", "*")


def test_a_key_is_never_shown():
    with pytest.raises(UsageError, match="Pass a list") as refusal:
        Settings(api_keys="sesame")
    assert "sesame" not in f"{refusal.value} {Settings(api_keys=['sesame'])!r}"


def test_options_given_as_text_are_converted():
    settings = parse_settings({"sources": "a, b,,a", "max_queue": "8", "console": "false"})
    assert settings == Settings(sources=("a", "b"), max_queue=8, console=False)


def test_the_command_and_ray_refuse_in_the_same_words(demur):
    with pytest.raises(UsageError) as refusal:
        application({"models": "blood", "batch_size": 0})
    result = demur("serve", "--batch-size", 0)
    assert result.code == 2
    assert str(refusal.value) in result.err
    with pytest.raises(UsageError, match="setting replicas"):
        application({"models": "blood", "replicas": 0})
