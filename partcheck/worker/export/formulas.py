"""The elementwise operators that MXNet's exporter lacks, as formulas. A `scalar` attribute is the last operand."""

from __future__ import annotations

import math
import operator
from typing import Callable

from partcheck.worker.export.terms import Term

Formula = Callable[..., Term]


def _outright(op: str) -> Formula:
    return lambda *operands: operands[0].op(op, *operands[1:])


def _log1p(x: Term) -> Term:
    """Kahan's form, which keeps the digits of a tiny x."""
    near = 1 + x
    return near.equals(1).where(x, (x > 1).where(near.op("Log"), near.op("Log") * (x / (near - 1))))


def _expm1(x: Term) -> Term:
    grown = x.op("Exp")
    return grown.equals(1).where(x, (abs(x) > 1).where(grown - 1, (grown - 1) * (x / grown.op("Log"))))


def _cbrt(x: Term) -> Term:
    return x.op("Sign") * abs(x) ** (1 / 3)


def _round(x: Term) -> Term:
    """Halves go away from zero, and not to the even neighbour."""
    whole = abs(x).op("Floor")
    return x.op("Sign") * (whole + (abs(x) - whole >= 0.5).cast(x.dtype))


def _rint(x: Term) -> Term:
    """Halves go down."""
    below, above = x.op("Floor"), x.op("Ceil")
    return (x - below <= above - x).where(below, above)


def _mod(a: Term, b: Term) -> Term:
    """The result has the divisor's sign, and is 0 for a divisor of 0."""
    rest = a.op("Mod", b, fmod=1)
    is_across = ~rest.equals(0) & ((rest < 0) ^ (b < 0))
    return (~b.equals(0)).where(is_across.where(rest + b, rest), 0)


def _smooth_l1(x: Term, sigma: Term) -> Term:
    steepness = sigma * sigma
    return (abs(x) > 1 / steepness).where(abs(x) - 0.5 / steepness, 0.5 * x * x * steepness)


def _logical(join: Formula) -> Formula:
    return lambda a, b: join(~a.equals(0), ~b.equals(0))


#: By the operators that share each, with spaces between them.
_FORMULAS: dict[str, Formula] = {
    "erf": _outright("Erf"),
    "sign _contrib_sign_ste": _outright("Sign"),
    "softsign": _outright("Softsign"),
    "sinh": _outright("Sinh"),
    "cosh": _outright("Cosh"),
    "arcsinh": _outright("Asinh"),
    "arccosh": _outright("Acosh"),
    "arctanh": _outright("Atanh"),
    "broadcast_maximum": _outright("Max"),
    "rsqrt": lambda x: 1 / x.op("Sqrt"),
    "cbrt": _cbrt,
    "rcbrt": lambda x: 1 / _cbrt(x),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "log10": lambda x: x.op("Log") / math.log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "round _contrib_round_ste": _round,
    "rint": _rint,
    "fix trunc": lambda x: x.op("Sign") * abs(x).op("Floor"),
    "smooth_l1": _smooth_l1,
    "_hypot broadcast_hypot _hypot_scalar": lambda a, b: (a * a + b * b).op("Sqrt"),
    "_mod _mod_scalar": _mod,
    "_rmod_scalar": lambda x, scalar: _mod(scalar, x),
    "_rpower_scalar": lambda x, scalar: scalar**x,
    "_grad_add _scatter_plus_scalar": operator.add,
    "_scatter_minus_scalar": operator.sub,
    "_scatter_elemwise_div": operator.truediv,
    "_equal": Term.equals,
    "_not_equal _not_equal_scalar": lambda a, b: ~a.equals(b),
    "_greater": operator.gt,
    "_greater_equal _greater_equal_scalar": operator.ge,
    "_lesser": operator.lt,
    "_lesser_equal _lesser_equal_scalar": operator.le,
    "_logical_and _logical_and_scalar": _logical(operator.and_),
    "_logical_or _logical_or_scalar": _logical(operator.or_),
    "_logical_xor _logical_xor_scalar": _logical(operator.xor),
    # They differ from a copy only in their gradient, their storage or their dtype.
    "make_loss IdentityAttachKLSparseReg _contrib_gradientmultiplier _identity_with_attr_like_rhs": lambda x, *_: x,
    "_copyto cast_storage amp_cast": lambda x: x,
}
FORMULAS = {op: formula for ops, formula in _FORMULAS.items() for op in ops.split()}
