"""`upperhand simulate --slate`"""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from upperhand.cli.app import app
from upperhand.runtime.errors import BadInput

RATES, BIAS = np.array([0.05, 0.1, 0.15, 0.2, 0.3, 0.4]), np.array([1, 0.4, 0.3])


def simulate(*options):
    arguments = ["simulate", "--rates", ",".join(map(str, RATES)), "--json", *options]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["policies"]


def test_the_policies_learn_the_best_slate_and_its_bias_from_late_clicks():
    slates = "--slate", "3", "--position-bias", "1,0.4,0.3", "--pulls", "60000"
    found = simulate(*slates, "--runs", "2", "--batch", "200", "--delay", "300")
    lost = 20_000 * (RATES[:2:-1] @ BIAS - RATES.mean() * BIAS.sum())
    assert found["even"]["regret"] == pytest.approx(lost, rel=0.03)
    for name in "ucb", "thompson":
        assert sum(found[name]["pulls"]) == 60_000
        assert found[name]["regret"] < lost / 15
        assert found[name]["position_bias"] == pytest.approx(BIAS, rel=0.15)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--slate 7", "needs as many arms"),
        ("--slate 2 --joins 0,9,9,9,9,9", "needs as many arms"),
        ("--position-bias 1,0.5", "needs --slate"),
        ("--slate 2 --position-bias 0.9,0.5", "start with 1"),
    ],
)
def test_a_slate_that_cannot_be_is_refused(options, cause):
    with pytest.raises(BadInput, match=cause):
        simulate("--pulls", "100", *options.split())
