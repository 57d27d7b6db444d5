"""Random operators that MXNet's exporter lacks, made from ONNX's uniform and normal noise."""

from __future__ import annotations

from typing import Callable

from partcheck.worker.export.site import Site
from partcheck.worker.export.terms import Term

# Each try is accepted 19 times in 20, so all of these fail less than once in ten billion.
_GAMMA_TRIES = 8
_LEAST_UNIFORM = 2.0**-25


def _uniform(like: Term) -> Term:
    """Never 0, so that its logarithm is finite."""
    return like.op("RandomUniformLike").op("Max", _LEAST_UNIFORM)


def _gamma(like: Term, alpha: Term, scale: Term) -> Term:
    """Marsaglia and Tsang's method, with a fixed number of tries in place of a loop."""
    is_small = alpha < 1
    d = is_small.where(alpha + 1, alpha) - 1 / 3
    drawn = d + like
    for _ in range(_GAMMA_TRIES):
        x = like.op("RandomNormalLike")
        root = 1 + x / (9 * d).op("Sqrt")
        cube = root * root * root
        is_accepted = (root > 0) & (_uniform(like).op("Log") < 0.5 * x * x + d * (1 - cube + cube.op("Log")))
        drawn = is_accepted.where(d * cube, drawn)
    return drawn * scale * is_small.where(_uniform(like) ** (1 / alpha), 1)


#: For each distribution, the attributes that hold its parameters, and a draw in the shape of a tensor of zeros.
_DISTRIBUTIONS: dict[str, tuple[str, Callable[..., Term]]] = {
    "normal": ("loc scale", lambda like, mean, deviation: mean + deviation * like.op("RandomNormalLike")),
    "uniform": ("low high", lambda like, low, high: low + (high - low) * like.op("RandomUniformLike")),
    "exponential": ("lam", lambda like, rate: -_uniform(like).op("Log") / rate),
    "gamma": ("alpha beta", _gamma),
}
SAMPLERS = [
    *(f"_sample_{name}" for name in _DISTRIBUTIONS),
    *("_random_exponential", "_random_gamma", "_random_normal_like", "_random_exponential_like", "_random_gamma_like"),
]


def sampled(site: Site) -> Term:
    _, family, name, *_ = site.node.op.split("_")
    (keys, draw), result = _DISTRIBUTIONS[name], site.results[0]
    like = site.term(0, "float32").expand(site.lengths())
    if family == "random":
        return draw(like, *(like.like(site.number(key)) for key in keys.split()))
    # The draws for each parameter lie along further axes.
    further = range(site.rank, len(result.shape))
    return draw(like, *((each.unsqueeze(*further) if further else each).cast("float32") for each in site.terms))
