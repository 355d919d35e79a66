import pytest
import torch
from toys import Toy

from msvr.algorithms import check_problem


class FlatInner(Toy):
    def inner(self, blocks, batch):
        return super().inner(blocks, batch)[:, 0]


class ColumnOuter(Toy):
    def outer(self, blocks, u):
        return super().outer(blocks, u)[:, None]


class Detached(Toy):
    def inner(self, blocks, batch):
        return super().inner(blocks, batch).detach()


class GlobalStream(Toy):
    def sample(self, blocks, size, generator):
        return torch.randint(4, (len(blocks), size))


class NeverTheLastItem(Toy):
    def sample(self, blocks, size, generator):
        return torch.randint(3, (len(blocks), size), generator=generator)


class SquaredMean(Toy):
    def inner(self, blocks, batch):
        return super().inner(blocks, batch).square()


class UnweightedPieces(Toy):
    def full_pass(self):
        for items in ([0, 1], [2, 3]):
            yield torch.arange(5), torch.tensor(items).expand(5, 2)


class WeightInOuter(Toy):
    def outer(self, blocks, u):
        return super().outer(blocks, u) + self.w.square().sum()


class NoDomain(Toy):
    def outer(self, blocks, u):
        return (u[:, 0] - 2).log()


class WrongSlope(Toy):
    def outer_gradient(self, blocks, u):
        return u


class WrongTerms(Toy):
    def exact_terms(self, weights):
        return super().exact_terms(2 * weights)


class Raises(Toy):
    def sample(self, blocks, size, generator):
        raise KeyError("rows")


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (FlatInner, "inner() must return shape (5, p)"),
        (ColumnOuter, "outer() must return shape (5,)"),
        (Detached, "does not depend on the parameters"),
        (GlobalStream, "draw from the generator"),
        (NeverTheLastItem, "sample() is biased"),
        (SquaredMean, "batches are biased"),
        (UnweightedPieces, "do not add up"),
        (WeightInOuter, "uses a parameter"),
        (NoDomain, "add project()"),
        (WrongSlope, "not the gradient of outer()"),
        (WrongTerms, "exact_terms() do not add up"),
        (Raises, "sample() raised KeyError"),
    ],
)
def test_each_fault_is_named(kind, fault):
    (found,) = check_problem(kind())
    assert fault in found


@pytest.mark.parametrize("seed", range(3))
def test_a_sound_problem_passes_and_is_left_as_it_was(seed):
    problem = Toy()
    assert check_problem(problem, seed=seed) == []
    assert torch.equal(problem.w, Toy().w)
    assert problem.training
