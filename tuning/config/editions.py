"""What a study does where its file is silent. A folder records its edition, and keeps it when it is extended."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Edition:
    number: int
    methods: tuple[str, ...]
    #: On pairs, a correction of the gradient estimate costs much and has not paid.
    methods_on_pairs: tuple[str, ...]
    #: None leaves a study on data with the rules of any other.
    rules_on_data: tuple[str, ...] | None = None
    rules_on_pairs: tuple[str, ...] | None = None
    update_on_data: str = "adam"
    #: The default objective is the one made for the metric, and ordinary training is its rival. Settings that have
    #: no effect on ordinary training are not drawn for it.
    races_baseline: bool = False
    #: Ordinary training where every row has exactly one class.
    baseline_on_classes: str = "cross-entropy"
    #: A table's numbers are scaled as suits the model.
    chooses_scaling: bool = False
    #: The options of the model and of the objective, the weight decay and the warm start are searched.
    searches_options: bool = False
    #: Under a held-out metric, a trial's value is that of its best evaluation.
    keeps_best: bool = False
    #: Each objective learns its own method and model, and all learn the step size and the batch from one another.
    pools_trials: bool = False
    #: Blocks that cost no rows are all drawn, and a setting to try first may add its batch size to the default ones.
    fits_batches: bool = False
    #: A method with snapshots is no default if an exact pass compares more than this.
    most_comparisons: float = float("inf")
    #: Evaluations divide the steps' samples, and a start that would take much of the budget is made lazy.
    spares_the_start: bool = False
    #: On data, the corrections are guarded.
    guards: bool = False
    #: With an update like AdamW: the range of the weight decay, and the largest η of a model with hidden layers.
    weight_decays: tuple[float, float] = (1e-3, 1.0)
    largest_lr: float = float("inf")
    most_stages_on_data: int = 6
    #: The choices of `batch_growth` under a stage-wise rule. With none, it is no setting of the study.
    batch_growth: tuple[float, ...] = ()
    #: A comparison's verdict allows for the luck of each rival's search, and for few test rows of a class.
    doubts_searches: bool = False
    #: Every trial that came from `search.start` says so.
    marks_starts: bool = False
    #: A trial's step is compiled if its run repays that.
    compiles: bool = False


_FIRST_METHODS = ("sox", "msvr-v1", "msvr-v2", "msvr-v3")
FIRST = Edition(number=1, methods=_FIRST_METHODS, methods_on_pairs=_FIRST_METHODS)
SECOND = Edition(
    number=2,
    methods=("sox", "bsgd", "msvr-v1", "msvr-v2", "msvr-v3"),
    methods_on_pairs=("sox", "bsgd", "msvr-v1"),
    rules_on_data=("cosine",),
    rules_on_pairs=("anneal-sqrt",),
    update_on_data="adamw",
    races_baseline=True,
    chooses_scaling=True,
    searches_options=True,
    keeps_best=True,
    pools_trials=True,
    fits_batches=True,
    most_comparisons=10**8,
)
LATEST = replace(
    SECOND,
    number=3,
    baseline_on_classes="softmax",
    rules_on_data=("cosine-sqrt", "stagewise"),
    rules_on_pairs=("anneal-sqrt", "stagewise"),
    spares_the_start=True,
    guards=True,
    weight_decays=(0.01, 5.0),
    largest_lr=0.05,
    most_stages_on_data=4,
    batch_growth=(1.0, 2.0),
    doubts_searches=True,
    marks_starts=True,
    compiles=True,
)
EDITIONS = {edition.number: edition for edition in (FIRST, SECOND, LATEST)}
