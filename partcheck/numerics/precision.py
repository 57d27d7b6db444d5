"""The constants behind every verdict on values. Errors are shares of the reference tensor's largest magnitude."""

from __future__ import annotations

from typing import Iterable, NamedTuple


class Precision(NamedTuple):
    #: An error up to this is rounding beyond doubt, and passes without being measured.
    plain: float
    #: The relative size of the nudges with which a region's own noise is measured.
    nudge: float
    #: An element that such a nudge moves by more than this sits at a step or a pole.
    jump: float
    #: An error above this share of a channel's own magnitude is measured, however small the channel.
    channel: float
    #: Unless it is below this: near the smallest normal number, some kernels flush to zero.
    tiny: float
    #: An error above this is too large to tell from a fault, however wide a deep region's budget is.
    widest: float

    def spreading(self, error: float) -> Precision:
        """Makes room for noise of this size, which would otherwise be taken for a step or for too much to judge."""
        return self._replace(jump=max(self.jump, _JUMP_IN_ERRORS * error), widest=max(self.widest, MARGIN * error))


class Accuracy(NamedTuple):
    """Declares that an operator's kernel is an approximation."""

    #: An operator, perhaps with an attribute and its value, as in LeakyReLU:act_type:gelu.
    selector: str
    #: As a share of its result's largest magnitude.
    error: float


class Tolerance(NamedTuple):
    #: The dtype that the backend computes in, if that is coarser than the graph's.
    precision: str | None = None
    #: rtol and atol, which replace the measured budget.
    explicit: tuple[float, float] | None = None
    accuracy: tuple[Accuracy, ...] = ()
    #: At an edge, where the reference itself overflows, there is nothing to compare.
    is_at_edge: bool = False
    #: Every operator may err by this share of each value. At an edge, that is what a stated tolerance comes to.
    looseness: float = 0

    @property
    def rounds_everything(self) -> bool:
        """Whether even an operator that only moves values may change them."""
        return bool(self.precision or self.looseness)

    def precision_of(self, dtypes: Iterable[str]) -> Precision:
        """Returns the precision of a computation that passes through these dtypes."""
        own = coarsest([self.precision or "", *dtypes])
        nudge = max(own.nudge, self.looseness / MARGIN)
        return own._replace(nudge=nudge, plain=max(own.plain, self.looseness)).spreading(self.looseness)


# A kernel may flush subnormal weights to zero, which shows in products far above the least normal number.
_FLUSHED = 1e-30
PRECISIONS = {
    # Correct fused regions of real detectors err by up to 5e-6; one weight rounded to float16 gives 7e-5 or more.
    "float32": Precision(plain=1e-5, nudge=1e-6, jump=2e-4, channel=1e-3, tiny=_FLUSHED, widest=1e-2),
    # The same multiples of the unit roundoff.
    "float64": Precision(plain=2e-14, nudge=2e-15, jump=4e-13, channel=2e-12, tiny=_FLUSHED, widest=1e-2),
    # Short floats are rounded when stored but summed in float32, so a few units of roundoff are enough.
    "float16": Precision(plain=2e-3, nudge=1e-3, jump=2e-2, channel=1e-1, tiny=1e-7, widest=2e-2),
    # This nudge moves a layer about as far as AMP does. A larger one would excuse a branch that is off by 10%.
    "bfloat16": Precision(plain=1.6e-2, nudge=2e-3, jump=1e-1, channel=5e-1, tiny=_FLUSHED, widest=4e-2),
}

#: From about this size, values that dwarf the rest are taken for a mask or a filler. BERT's is -10,000.
MASK = 5e3
#: A sum of n terms, added one by one, errs by about this many nudges for each √n.
LONG_SUM = 1 / 32
#: If its terms are nearly equal, each addition rounds the same way, and it errs by up to this many for each term.
LEVEL_SUM = 1 / 200
#: The same as LONG_SUM in float16, where a backend may keep the sum itself that short.
SHORT_SUM = 1 / 12
#: A tensor that is stored in bfloat16 is perturbed this much harder, or rounding would undo the nudge.
STORED_BFLOAT16 = 2
#: The budget, as a multiple of the measured noise. Two correct kernels differ by under twice that noise.
MARGIN = 5
#: An error up to this many budgets is no proof of a fault. A right Winograd convolution gives 1.1.
GREY_ZONE = 3
#: A declared error joins the noise at this share, which leaves its own operator a budget just above it.
DECLARED_SHARE = 1.25 / MARGIN
#: A sigmoid and its like may err by this many nudges of 1, however small the result. That is four units of roundoff.
SQUASHING = 1 / 4
#: No approximation errs by more, so a larger error is not offered a declaration.
SMALL_ERROR = 2e-2
_JUMP_IN_ERRORS = 20
#: How much wider the nudges get, round by round, in search of the step behind a jump.
WIDENINGS = (16, 16, 64, 64)
#: If rounding excuses more than this share of a tensor's elements, the comparison has shown nothing.
MOST_EXCUSED = 0.5
#: A difference that moves more than this many times as many elements as any nudge did is not rounding.
CASCADE = 4
#: How many ReLUs near their kink are tried on the other side, at one backward pass each.
MOST_FLIPS = 48


def coarsest(dtypes: Iterable[str]) -> Precision:
    """The precision of a computation that passes through these dtypes."""
    return max((PRECISIONS[dtype] for dtype in dtypes if dtype in PRECISIONS), default=PRECISIONS["float32"])
