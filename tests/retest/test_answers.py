import pytest

from monitor.retest.answers import AnswerReader
from monitor.settings import load_settings


def read(text, pattern=None, **settings):
    return AnswerReader(load_settings(settings), pattern).read(text).probability


@pytest.mark.parametrize(
    "text",
    [
        "0.8\n",
        ".8",
        "80%",
        "**0.8**.",
        "About 80 %.",
        "Up 3% in 5 days. Confidence: 0.8.",
        "**Probability:** 80%",
        "The probability is 0.8 over the next 5 days",
        '{"predicted_probability": 0.8, "days": 5}',
        '```json\n{"confidence": "80%"}\n```',
        "<think>Confidence: 0.3? No.</think>0.8",
        '{"Yes": -0.2231435513, "No": -1.6094379124}',
        '{"Yes": -0.2231435513, "No": -1.6094379124, "true": -Infinity}',
    ],
)
def test_ways_to_say_it(text):
    assert read(text) == pytest.approx(0.8)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Yes",
        "80",
        "-0.15",
        "NaN",
        "0,8",
        "0.6 or 0.7",
        "60-70%",
        "Confidence: 0.6-0.7",
        "Confidence: 1/10",
        "Confidence: 1 out of 10",
        "Probability: 0.7, confidence: 0.9",
        "1. The trend is up, so I lean yes.",
        "Up in 1 day",
        "It should gain 3% this week.",
        '{"confidence": true}',
        '{"answer": "Yes"}',
        "[" * 100_000,
    ],
    ids=lambda text: text[:30],
)
def test_nothing_is_guessed(text):
    assert read(text) is None


def test_the_probability_settings_apply():
    assert read("Confidence: 80", **{"probability.scale": "percent"}) == 0.8
    assert read("High.", **{"probability.labels.HIGH": 0.8}) == 0.8
    assert read("Up 3%.\nConfidence: HIGH", **{"probability.labels.HIGH": 0.8}) == 0.8
    assert read('{"result": {"score": 0.8}}', **{"fields.probability": "result.score"}) == 0.8


def test_a_pattern_takes_its_last_match():
    assert read("P=0.1 at first, then P=0.8; confidence 0.3", r"P=([\d.]+)") == 0.8
