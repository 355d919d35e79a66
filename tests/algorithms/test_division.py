"""A model that runs in parts gives what it gives whole."""

import os
import subprocess
import sys
from functools import cache

import divided
import pytest
import torch
from divided import CASES, SETTINGS
from torch import nn
from toys import Toy, flat, make_objective, run

from msvr.algorithms import Pack, SettingError, Settings, Solver
from msvr.algorithms.batches.division import Division
from msvr.algorithms.models.dense import mlp

whole = cache(divided.trained)


def same(actual, expected):
    assert expected.isfinite().all()
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("form", "method"), CASES)
def test_micro_batches_give_the_same_run(form, method):
    same(divided.trained(form, method, micro_batch=1 if form == "planted" else 5), whole(form, method))


def test_processes_give_the_run_of_one_and_load_only_their_rows(tmp_path):
    processes, env = 3, os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    commands = ([sys.executable, divided.__file__, tmp_path, str(rank), str(processes)] for rank in range(processes))
    assert [child.wait(600) for child in [subprocess.Popen(each, env=env) for each in commands]] == [0] * processes
    first, *others = (torch.load(tmp_path / f"{rank}.pt") for rank in range(processes))
    for case in CASES:
        same(first[" ".join(case)], whole(*case))
    same(first["both"], whole("ap", "msvr-v2"))
    assert first["loaded"] == divided.rows_loaded() / processes
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


def test_a_pack_takes_micro_batches_if_its_model_broadcasts():
    members = [Settings(**SETTINGS | {"lr": lr}, micro_batch=3) for lr in (0.01, 0.02)]
    same(run(Pack(make_objective("auc"), members), divided.STEPS).state.w[1], whole("auc", "msvr-v2")[:-3])
    with pytest.raises(SettingError, match="cannot be packed with micro_batch"):
        Pack(make_objective("auc", lambda shape, outputs: nn.Linear(5, outputs)), members)


def test_the_way_back_sees_the_masks_and_inputs_of_the_way_there():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Dropout(0.5, inplace=True), nn.Linear(20, 1, bias=False)).double()
    outputs = Division(micro_batch=2).outputs(model, torch.ones(6, 20, dtype=torch.float64))
    (gradient,) = torch.autograd.grad(outputs.sum(), model[1].weight)
    same((gradient * model[1].weight).sum(), outputs.sum())
    assert len(set(outputs.flatten().tolist())) == 6


def test_running_statistics_move_once_for_each_micro_batch():
    state = divided.with_batch_norm_and_dropout(micro_batch=4)
    assert [int(count) for name, count in state.items() if "num_batches" in name] == [8 * 2]


def test_the_model_sees_no_more_rows_than_a_micro_batch_and_bf16_holds_on_the_way_back():
    seen = set()

    def watched(shape, outputs):
        network = mlp(shape, outputs, hidden=[6])
        network.register_forward_hook(lambda _, given, made: seen.add((len(given[0]), made.dtype)))
        return network

    problem = make_objective("pauc", watched, dtype=torch.float32)
    run(Solver(problem, micro_batch=3, precision="bf16", start="lazy", **SETTINGS), 2)
    assert seen == {(3, torch.bfloat16)}
    assert flat(problem).isfinite().all()


def test_what_cannot_be_split_is_refused():
    with pytest.raises(SettingError, match=r"self\.division\.outputs\(model, x\)"):
        Solver(Toy(), micro_batch=2)
    with pytest.raises(SettingError, match="single-point"):
        Solver(make_objective("auc"), micro_batch=2, correction="single-point")
    with pytest.raises(SettingError, match="init_process_group"):
        Solver(make_objective("auc"), over_processes=True)
