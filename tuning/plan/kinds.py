"""The workloads and the strategies that there are. A study gets the first of each that takes its file."""

from ..search.strategy import Strategy
from ..search.workload import Workload
from ..strategies.compare import Comparison
from ..strategies.ladder.strategy import LadderSearch
from ..strategies.plain import PlainSearch
from ..workloads.function.workload import FunctionWorkload
from ..workloads.solver.workload import SolverWorkload

WORKLOADS: list[type[Workload]] = [FunctionWorkload, SolverWorkload]
STRATEGIES: list[type[Strategy]] = [LadderSearch, Comparison, PlainSearch]
