"""A ladder of a real function or command, and what the commands make of it."""

import sys
from pathlib import Path

import pytest
import yaml
from commands import elsewhere, in_process, own_study  # noqa: F401

from msvr import tuning
from msvr.tuning.commands import results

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

    ran = own_study(CODE, **STUDY).summary
    assert ran["best_trial"] == len(record.trials)
    assert tuning.export("out") == [forecast]


def test_a_command_that_is_paused_is_charged_only_for_its_work():
    Path("spin.py").write_text(
        "import sys, time\n"
        "while time.process_time() < float(sys.argv[1]) / 10: pass\n"
        "time.sleep(1.5 * (sys.argv[1] == '8'))\n"
        """print('{"e": 1}')"""
    )
    study = {"command": f"{sys.executable} -S spin.py {{size}} {{x}}", "space": {"x": [1, 2], "size": 8}}
    ladder = own_study("", **study, ladder=[{"size": 2}], budget={"full_runs": 1.9}).summary["ladder"]
    assert 0.8 <= ladder["seconds_per_run"] < 1.5
