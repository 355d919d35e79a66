"""How well the first side of each pair finds its second among all the others."""

import torch
from torch import Tensor
from torch.nn.functional import pad

#: So many similarities are held at once.
AT_ONCE = 2**21
#: Of more pairs, so many are queries, evenly spread. All are still candidates.
MOST_QUERIES = 10_000


def strangers(some: Tensor, others: Tensor, dtype: torch.dtype = torch.bool) -> Tensor:
    """Which of the `others` share no side with each of `some` pairs, and so are its negatives: (some, others)."""
    (a, b), (other_a, other_b) = some.T.unsqueeze(-1), others.T.contiguous()
    # A CPU compares several times faster if the result has the dtype of the numbers.
    apart, scratch = some.new_empty(2, len(some), len(others))
    torch.ne(a, other_a, out=apart)
    for own, other in ((b, other_b), (a, other_b), (b, other_a)):
        apart &= torch.ne(own, other, out=scratch)
    return apart.to(dtype)


def query_rows(pairs: int) -> Tensor:
    return torch.linspace(0, pairs - 1, min(pairs, MOST_QUERIES), dtype=torch.float64).round().long()


def _places(tensor: Tensor) -> Tensor:
    return torch.arange(len(tensor), device=tensor.device)


def retrieval(a: Tensor, b: Tensor, sides: Tensor, metric: str, k: int) -> Tensor:
    """Each query's "recall" or "ndcg" at k, from (..., size, pairs) embeddings: (..., queries).

    An answer that several pairs share is one candidate. A query's other right answers do not count against it.
    A tie counts as the mean over its orders, so a model that has collapsed scores as chance does.
    """
    count = len(sides)
    queries = query_rows(count).to(a.device)
    ranks = torch.arange(1, min(k, count) + 1, dtype=torch.float64, device=a.device)
    gains = pad((torch.ones_like(ranks) if metric == "recall" else 1 / (ranks + 1).log2()).cumsum(0), (1, 0))
    answer = sides[:, 1].unique(return_inverse=True)[1]
    first_pair = answer.new_full((int(answer.max()) + 1,), count).scatter_reduce(0, answer, _places(answer), "amin")
    candidates, values = b.index_select(-1, first_pair), []
    for part in queries.split(max(16, AT_ONCE // (count * a.shape[:-2].numel()))):
        s = a[..., part].mT @ candidates
        own = s[..., _places(part), answer[part]].unsqueeze(-1)
        query, related = (~strangers(sides[part], sides)).nonzero().unbind(1)
        s[..., query, answer[related]] = -torch.inf
        above, last = (s > own).sum(-1), (s >= own).sum(-1) + 1
        values.append((gains[last.clamp(max=len(ranks))] - gains[above.clamp(max=len(ranks))]) / (last - above))
    return torch.cat(values, -1).where((a.sum((-2, -1)) + b.sum((-2, -1))).isfinite().unsqueeze(-1), torch.nan)
