"""The contract of parts, and parts of the user's in a solver and in an optimiser."""

import math
import runpy
from pathlib import Path

import pytest
import torch
from loops import Loop
from toys import Toy, flat, make_objective, make_rows, run

from msvr.algorithms import Pack, SettingError, Settings, Solver, check_part
from msvr.algorithms.models.dense import linear
from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.objectives.ranking import PartialAUC, Ranking
from msvr.algorithms.parts import METHODS, RULES, UPDATES, Average, Method, Momentum, Option, Rule, Tracker, Update

EXAMPLES = Path(__file__).parents[2] / "examples"
OWN = runpy.run_path(str(EXAMPLES / "own_method.py")) | runpy.run_path(str(EXAMPLES / "own_objective.py"))
EXAMPLE_PARTS = ("Geometric", "geometric", "Lion", "plateau", "TwoWayPartialAUC")


@pytest.mark.parametrize("name", [*METHODS, *UPDATES, *RULES, *OBJECTIVES, *EXAMPLE_PARTS])
def test_every_built_in_part_and_every_example_keeps_the_contract(name):
    assert check_part(OWN[name] if name in EXAMPLE_PARTS else name) == []


def tracker(move, **more):
    return type("Own", (Tracker,), {"move": lambda self, u, fresh, change, rates: move(u, fresh, change), **more})


def update(direction, **more):
    return type("Own", (Update,), {"direction": lambda self, w, z, target: direction(self, z), **more})


def remembering(self, z):
    self.state["m"] = self.state.get("m", 0) + z
    return self.state["m"]


def hiding(self, z):
    self.m = getattr(self, "m", 0) + z
    return self.m


@pytest.mark.parametrize(
    ("part", "fault"),
    [
        (type("Empty", (Tracker,), {}), "Empty needs move(u, fresh, change, rates)"),
        (type("Empty", (Update,), {}), "Empty needs direction(w, z, target)"),
        (type("Empty", (Ranking,), {}), "needs from_outputs"),
        (tracker(lambda u, fresh, change: fresh.mean(-1)), "shape (3, 2, 2), as its arguments have, not (3, 2)"),
        (tracker(lambda u, fresh, change: None), "not NoneType"),
        (tracker(lambda u, fresh, change: fresh.float()), "not torch.float32"),
        (tracker(lambda u, fresh, change: (-u).log()), "NaN"),
        (tracker(lambda u, fresh, change: u.add_(fresh)), "changes u in place"),
        (tracker(lambda u, fresh, change: fresh + change), "corrects = True"),
        (tracker(lambda u, fresh, change: fresh + u.mean(0)), "mixes the trials"),
        (tracker(lambda u, fresh, change: 1 / 0), "ZeroDivisionError"),
        (type("Still", (Momentum,), {"move": lambda self, target, change, alpha: target}), "in place"),
        (update(lambda self, z: z.sum(1)), "shape (3, 6)"),
        (update(lambda self, z: z.sign_()), "changes z in place"),
        (update(lambda self, z: z / z.norm()), "mixes the trials"),
        (update(remembering), "list it in keeps"),
        (update(hiding), "does not go on from a saved state"),
        (update(lambda self, z: self.state.setdefault("u", z + 0), keeps=("u",)), "another part keeps"),
        (update(lambda self, z: z, mix=Option(1.0, low=2.0)), "both low and high"),
        (update(lambda self, z: z, clip=Option(1.0)), "rename it"),
        (Rule(lambda shape, t, knobs: (math.nan, 1, 1)), "gives (nan, 1, 1)"),
        (Rule(lambda shape, t, knobs: (1 - t / 500, 1, 1), varies=True), "at step 501 of 1,000"),
        (Rule(lambda shape, t, knobs: (t, 1, 1), varies=True), "above 0 at the first step"),
        (Rule(lambda shape, t, knobs: 1.0), "three finite scales"),
        (Rule(lambda shape, t, knobs: (1 / (1 + t), 1, 1)), "varies=True"),
        (type("Stale", (PartialAUC,), {"outer": lambda self, blocks, u: u[:, 0] ** 2}), "outer_gradient() is not"),
        (print, "is no Method"),
    ],
)
def test_a_faulty_part_gets_one_sentence(part, fault):
    (found,) = check_part(part)
    assert fault in found


def test_parts_with_state_or_noise_pass():
    assert check_part(update(remembering, keeps=("m",))) == []
    assert check_part(update(lambda self, z: z + torch.randn_like(z))) == []


def test_the_example_update_is_lion():
    w, momentum = Toy().w.detach(), torch.zeros(3, dtype=torch.float64)
    rates = {"lr": 0.01, "alpha": 0.2, "weight_decay": 0.5, "start": "lazy", "update_options": {"mix": 0.25}}
    solver = Solver(Toy(), "bsgd", update=OWN["Lion"], blocks_per_step=5, **rates)
    for t in range(20):
        problem, (blocks, batch) = Toy(), next(Toy().full_pass())
        problem.w.data = w
        (gradient,) = torch.autograd.grad(problem.exact_objective(), problem.w)
        momentum = momentum if t else gradient
        w = w - 0.01 * ((0.6 * momentum + 0.4 * gradient).sign() + 0.5 * w)
        momentum = 0.8 * momentum + 0.2 * gradient
        solver.step(blocks, batch)
    torch.testing.assert_close(flat(solver.problem), w)


def test_weight_decay_reaches_an_update_that_knows_nothing_of_it():
    own, plain = (
        run(Solver(Toy(), "sox", update=each, weight_decay=0.3, clip=0.5), 5)
        for each in (update(lambda self, z: z), "plain")
    )
    assert torch.equal(flat(own.problem), flat(plain.problem))


def test_a_rule_is_never_asked_beyond_the_run_and_its_options_differ_within_a_pack():
    root = Rule(lambda shape, t, knobs: (math.sqrt(1 - t / shape.steps), 1, 1), varies=True)
    assert run(Solver(Toy(), rule=root, steps=10), 12).schedule.rates(9)[0] == pytest.approx(0.01 * 0.1**0.5)
    members = [Settings(rule=OWN["plateau"], rule_options={"tail": tail}) for tail in (0.2, 1.0)]
    assert [each.rates(5)[0] for each in Pack(Toy(), members, steps=10).schedules] == pytest.approx([0.01, 0.005])


def test_parts_that_differ_only_in_a_closure_get_different_names():
    def scaled(factor):
        return update(lambda self, z: factor * z)

    assert Settings(update=scaled(1)).update == Settings(update=scaled(1)).update != Settings(update=scaled(2)).update
    assert Settings(method=METHODS["sox"], update=UPDATES["adam"]) == Settings(method="sox", update="adam")


class Counting(Average):
    """Its state is replaced in each step, and not changed in place."""

    keeps = (*Tracker.keeps, "visits")
    boost = Option(1.0)

    def begin(self, u, visited=None):
        super().begin(u, visited)
        self.state["visits"] = u.new_zeros(len(u), 1, 1)

    def move(self, u, fresh, change, rates):
        return u.lerp(fresh, self.boost / (1 + self.state["visits"]))

    def write(self, blocks, rows, rates):
        super().write(blocks, rows, rates)
        self.state["visits"] = self.state["visits"] + 1


def test_own_parts_run_in_an_optimiser_and_go_on_from_its_state():
    def loop(**more):
        return Loop("pauc", Method(Counting), update=OWN["Lion"], rule=OWN["plateau"], steps=12, **more)

    whole, half = loop().run(range(12)), loop().run(range(6))
    assert whole.loss_fn.tracking.extra["visits"] == 12
    torch.testing.assert_close(loop().load(half.state()).run(range(6, 12)).result(), whole.result(), rtol=0, atol=0)
    assert not torch.equal(loop(method_options={"boost": 0.5}).run(range(12)).loss_fn.u, whole.loss_fn.u)
    for options in ({"update_options": {"mix": 1}}, {"rule_options": {"tail": 1}}):
        assert not torch.equal(flat(loop(**options).run(range(12)).model), flat(whole.model))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"update": update(lambda self, z: z / z.norm(dim=-1, keepdim=True))}, "one parameter at a time"),
        ({"update": OWN["Lion"], "update_options": {"mixx": 1}}, "did you mean 'mix'"),
        ({"method": Counting}, r"write one as Method\(MyTracker"),
        ({"rule": OWN["flat_then_falling"]}, r"write one as Rule\("),
    ],
)
def test_an_optimiser_refuses(settings, message):
    with pytest.raises(SettingError, match=message):
        Loop("auc", **settings)


def test_the_example_objective_has_its_defined_value_with_masked_labels():
    rows = make_rows(tasks=1)
    labelled = torch.arange(60) % 4 > 0
    masked = type(rows)(rows.x, rows.y, labelled=labelled)
    problem = OWN["TwoWayPartialAUC"](linear((5,), 1), masked, over_negatives=0.5, over_positives=2.0).double()
    s, y = problem.model(rows.x)[labelled, 0].sigmoid(), rows.y[labelled, 0]
    g = ((1 - s[y, None] + s[~y]).square() / 0.5).exp().mean(1)
    torch.testing.assert_close(problem.exact_objective(), (2 * (g**0.25 - 1)).mean())


@pytest.mark.parametrize("start", ["pass", "lazy"])
def test_a_tracker_in_log_space_is_refused_where_g_is_not_positive(start):
    cause = "the tracker Geometric gives NaN where this objective's g is -"
    with pytest.raises(SettingError, match=cause):
        run(Solver(make_objective("auc"), OWN["geometric"], start=start), 20)
    with pytest.raises(SettingError, match=cause):
        Loop("auc", OWN["geometric"]).run(range(20))
    assert run(Solver(make_objective("pauc"), OWN["geometric"], start=start), 20).u.isfinite().all()
