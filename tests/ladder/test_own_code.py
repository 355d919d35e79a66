"""A ladder of a real function or command, and what the commands make of it."""

import re
import sys
from pathlib import Path

import pytest
import yaml
from commands import elsewhere, in_process, own_study  # noqa: F401

from msvr import tuning
from msvr.tuning.commands import results
from msvr.tuning.commands.forecast import moved_settings

pytestmark = pytest.mark.usefixtures("elsewhere")

#: The best step size is 0.32 over the width, and the best batch the root of the steps.
CODE = """
    from math import log

    def train(config):
        width, steps = config["model"]["width"], config["steps"]
        return {"e": 1 / width + log(config["lr"] * width / 0.32) ** 2 + log(config["batch"] / steps**0.5) ** 2}
"""
STUDY = {
    "space": {
        "lr": {"low": 1e-4, "high": 0.3, "log": True},
        "batch": [4, 8, 16, 32, 64, 128],
        "model": {"width": 256},
        "steps": 4096,
    },
    "ladder": {"shrink": {"model": {"width": 4}, "steps": 4}},
    "budget": {"full_runs": 1.5, "cost": {"model.width": 2, "steps": 1}, "trials": 16},
}


def test_a_ladder_may_end_at_its_forecast_which_moves_to_any_size_and_can_be_run_later(capsys):
    budget = STUDY["budget"] | {"full_runs": 0.5, "forecast_only": True}
    record = own_study(CODE, **STUDY | {"budget": budget})
    assert record.summary["best_trial"] is None
    assert record.summary["ladder"]["cost"] <= 0.5
    results.show("out")
    assert "The study ends at its forecast" in capsys.readouterr().out

    (forecast,) = tuning.export("out")
    assert forecast == yaml.safe_load(Path("out/best.yaml").read_text())
    assert (forecast["lr"], forecast["batch"]) == (pytest.approx(0.32 / 256, rel=0.3), 64)

    done = in_process("export", "out", "--set", "model.width=1024", "--set", "steps=65536")
    larger = yaml.safe_load(done.stdout)
    assert (larger["model"], larger["steps"]) == ({"width": 1024}, 65536)
    assert (larger["lr"], larger["batch"]) == pytest.approx((0.32 / 1024, 256), rel=0.4)
    assert f"forecast: lr {larger['lr']:.4g}, with a 90% interval of" in done.stderr
    assert "warning: batch lies outside the values that the study searched" in done.stderr
    assert "this ladder's sizes are model.width, steps" in in_process("export", "out", "--set", "w=2", code=2).stderr
    assert "give a positive number" in in_process("export", "out", "--set", "steps=-1", code=2).stderr
    assert "give a whole number" in in_process("export", "out", "--set", "seed=one", code=2).stderr

    # The interval is about the best value, whichever trial is moved.
    poor = record.trials.trial[record.trials.value.idxmax()]
    done = in_process("export", "out", "--trial", str(poor), "--set", "model.width=1024")
    low, high = map(float, re.search(r"forecast: lr .* interval of (\S+) to ([^\s;]+)", done.stderr).groups())
    assert low < 0.32 / 1024 < high

    ran = own_study(CODE, **STUDY).summary
    assert ran["best_trial"] == len(record.trials)
    assert tuning.export("out") == [forecast]


@pytest.mark.parametrize(
    ("domain", "value", "warning"),
    [
        ({"low": 0.01, "high": 0.9, "log": True}, 0.9, "x is kept at the end of its range; its powers would give 3.2"),
        ({"low": 0.1, "high": 2.0}, 2.0, "x is kept at the end of its range"),
        ({"low": 0.1, "high": 2.0, "log": True}, 3.2, "x lies outside the values that the study searched"),
    ],
)
def test_a_forecast_leaves_only_a_range_that_looks_open_and_says_so_either_way(domain, value, warning):
    ladder = {"exponents": {"x": {"size": 1}}, "at_prior": {"x": []}, "covariances": {}, "confounded": []}
    ladder["rungs"] = [{"size": {"size": 1}, "value": 0}]
    config, study = {"x": 0.8, "size": 1, "log": "a", "seed": 0}, {"space": {"x": domain, "size": 1, "log": "a"}}
    moved, lines = moved_settings(config, ["size=4", "log=b"], study, ladder)
    assert moved == {"x": value, "size": 4, "log": "b", "seed": 0}
    assert lines[1].startswith(f"warning: {warning}")


def test_the_work_of_a_functions_pool_is_counted_while_that_is_still_running():
    code = """
        import multiprocessing, time

        def spin(seconds):
            while time.process_time() < seconds: pass

        def train(config):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.map(spin, [0.5])
                time.sleep(0.7)
                yield {"e": 1}
    """
    summary = own_study(code, space={"size": 8}, ladder=[{"size": 2}], budget={"full_runs": 1.9}).summary
    assert 0.4 < summary["ladder"]["seconds_per_run"] < 1


def test_a_command_that_is_paused_is_charged_only_for_its_work():
    Path("spin.py").write_text(
        "import sys, time\n"
        "while time.process_time() < float(sys.argv[1]) / 10: pass\n"
        "time.sleep(1.5 * (sys.argv[1] == '8'))\n"
        """print('{"e": 1}')"""
    )
    study = {"command": f"{sys.executable} -S spin.py {{size}} {{x}}", "space": {"x": [1, 2], "size": 8}}
    ladder = own_study("", **study, ladder=[{"size": 2}], budget={"full_runs": 1.9}).summary["ladder"]
    assert 0.75 < ladder["seconds_per_run"] < 1.5
