import numpy as np
import pytest

from msvr.tuning.config.scaling import ADAPTIVE, AXES
from msvr.tuning.strategies.ladder.fit import Region, fit_line, good_region

RATES = 2.0 ** np.arange(-12, -1)


def test_the_good_region_lies_back_from_a_cliff():
    losses = np.where(RATES > 2**-6, 1, 0.001 * (-6 - np.log2(RATES)) ** 2)
    assert -8 < good_region(RATES, losses, 0.005).middle < -6.5


def test_a_rate_that_was_tried_often_has_no_more_votes():
    losses = 0.002 * (np.log2(RATES) + 7) ** 2
    often = good_region([*RATES, *[RATES[7]] * 30], [*losses, *[losses[7]] * 30], 0.01)
    assert often == good_region(RATES, losses, 0.01)
    assert often.middle == pytest.approx(-7)


def test_a_wide_good_region_is_less_precise_than_a_narrow_one():
    wide, narrow = (good_region(RATES, steep * (np.log2(RATES) + 7) ** 2, 0.01) for steep in (0.002, 0.2))
    assert (wide.middle, narrow.middle) == pytest.approx((-7, -7))
    assert wide.precision < 0.25 * narrow.precision


def test_a_rate_that_makes_no_difference_has_no_precision():
    assert good_region(RATES, np.zeros(len(RATES)), 0.01).precision == 0


def test_one_rung_leaves_the_prior_as_it_is():
    size = dict(zip(AXES, (0.25, 10, 64, 1e5), strict=True))
    line = fit_line([(size, Region(-7, 4))], ADAPTIVE["lr"])
    assert line.exponents == ADAPTIVE["lr"]
    assert line.at(size) == pytest.approx(2**-7)


@pytest.mark.parametrize("seed", range(5))
def test_precise_rungs_recover_any_exponents(seed):
    rng = np.random.default_rng(seed)
    powers, sizes = rng.uniform(-1, 1, 4), rng.uniform(0, 10, (8, 4))
    found = [(dict(zip(AXES, 2**size, strict=True)), Region(size @ powers - 7, 1e6)) for size in sizes]
    assert list(fit_line(found, ADAPTIVE["lr"]).exponents.values()) == pytest.approx(powers, abs=0.002)
