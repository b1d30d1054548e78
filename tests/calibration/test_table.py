import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.calibration.classic import fit_isotonic, fit_platt
from monitor.calibration.table import IDENTITY, KNOTS, MAX_POINTS, Curve, blend, load_calibrator, save_calibrator
from monitor.errors import UsageError

AWKWARD = [0, 1e-320, 1e-5, 2e-5, 0.5, 1]
SEPARATED = np.array([0, 0.2, 0.8, 1]), np.full(4, 100.0), np.array([0, 0, 100.0, 100])
CURVES = {
    "flatter": lambda: Curve.of_logits(0.5 * KNOTS),
    "far steeper": lambda: Curve.of_logits(9 * KNOTS),
    "imported identity": lambda: Curve.of_points(np.array([0, 1]), np.array([0, 1])),
    "isotonic": lambda: fit_isotonic(*SEPARATED),
    "platt": lambda: fit_platt(*SEPARATED),
    "blend": lambda: blend(IDENTITY, fit_isotonic(*SEPARATED), 0.7),
}


@pytest.mark.parametrize("name", CURVES)
def test_outputs_are_in_order_inside_the_unit_interval_and_survive_a_reload(name, tmp_path):
    table = CURVES[name]().table()
    served = table(AWKWARD)
    assert (served > 0).all() and (served < 1).all() and (np.diff(served) >= 0).all()
    save_calibrator(table, tmp_path / "table.json")
    assert load_calibrator(tmp_path / "table.json")(AWKWARD).tolist() == served.tolist()


def test_a_fitted_table_keeps_far_tails_apart():
    p = np.array([0, 1e-12, 1e-9, 1e-7, 1e-5, 2e-5, 1 - 2e-5, 1 - 1e-5, 1 - 1e-9, 1])
    assert (np.diff(Curve.of_logits(0.5 * KNOTS).table()(p)) > 0).all()


@pytest.mark.parametrize(("a", "b", "expected"), [(0, 0.5, 2 / 3), (np.log(2), 1, 8 / 9)])
def test_a_line_in_logits(a, b, expected):
    assert Curve.of_logits(a + b * KNOTS).table()(0.8) == pytest.approx(expected, abs=5e-5)


@given(st.permutations([(0.6, 1), (0.6, 1), (0.6, 1), (0.8, 0)]))
def test_isotonic_pools_ties_in_any_order(rows):
    p, y = np.array(rows).T
    assert fit_isotonic(p, np.ones(4), y).table()([0.6, 0.8]).tolist() == [0.75, 0.75]


def test_platt_does_not_reverse_the_order_of_forecasts():
    table = fit_platt(np.array([0.1, 0.9]), np.array([50.0, 50]), np.array([45.0, 5])).table()
    assert 0.48 < table(0.1) < table(0.9) < 0.52


def test_an_imported_table_is_linear_between_its_points_and_level_beyond(tmp_path):
    (tmp_path / "t.json").write_text('{"raw": [0.2, 0.6], "calibrated": [0.3, 0.4]}')
    table = load_calibrator(tmp_path / "t.json")
    assert table([0, 0.3, 1]) == pytest.approx([0.3, 0.325, 0.4])
    assert isinstance(table(0.3), float) and np.isnan(table(float("nan")))
    with pytest.raises(UsageError, match="from 0 to 1"):
        table([78])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{bad", "malformed"),
        ({"raw": [0, 1]}, "calibrated"),
        ({"raw": [0, 1], "calibrated": [0.5]}, "raw has 2 values"),
        ({"raw": [0.5], "calibrated": [0.5]}, "needs 2"),
        ({"raw": [0, 100], "calibrated": [0, 1]}, "from 0 to 1"),
        ({"raw": [0.5, 0.5], "calibrated": [0, 1]}, "must rise"),
        ({"raw": [0, 1], "calibrated": [0.6, 0.4]}, "never fall"),
        ({"raw": [0, None], "calibrated": [0, 1]}, "null"),
        ({"format": 2, "raw": [0, 1], "calibrated": [0, 1]}, "upgrade"),
        ({"raw": [0] * (MAX_POINTS + 1), "calibrated": [0] * (MAX_POINTS + 1)}, "10,000"),
        pytest.param(" " * 3_000_000, "larger", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, cause, tmp_path):
    (tmp_path / "t.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(UsageError, match=cause):
        load_calibrator(tmp_path / "t.json")
