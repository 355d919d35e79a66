"""A method, an update and a rule of one's own. own-parts.yaml races them against the built-in ones."""

from msvr.algorithms.parts import Method, Momentum, Option, Rule, Tracker, Update


class Geometric(Tracker):
    """Averages in log space, so that one huge batch value does not fill the tracker. It needs a g above 0."""

    def move(self, u, fresh, change, rates):
        return u.log().lerp(fresh.log(), rates.beta).exp()


geometric = Method(Geometric, Momentum)


class Lion(Update):
    """The sign of the momentum, drawn a little towards this step's gradient (Chen et al., 2023).

    Lion's β2 is 1 − alpha, and its β1 is (1 − mix) β2.
    """

    adaptive = decouples = True
    mix = Option(0.1, low=0.01, high=0.5, log=True)

    def direction(self, w, z, target):
        return z.lerp(target, self.mix).sign()


def flat_then_falling(shape, t, knobs):
    """η stays as it is, then falls in a straight line over the last `tail` of the run. α and β do not change."""
    return min(1.0, (1 - t / shape.steps) / knobs.options["tail"]), 1.0, 1.0


plateau = Rule(flat_then_falling, varies=True, beta_cap=1.0, options={"tail": Option(0.3, low=0.1, high=1.0)})
