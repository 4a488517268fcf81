"""Elementwise operators, with eager PyTorch's type promotion and roundings."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from onekernel._core.tensor import Function as F
from onekernel.capture._handle import ELEMENTS, Handle, Number, Operand, apply, constant, where, widened
from onekernel.capture._registry import Site, argument, aten, lowers, overloads, prims


def operands(site: Site, *given: Operand, wide: bool = False) -> list[Handle]:
    """In the result's type, or in float32 for a formula of several steps.

    Eager does not round a scalar to 16 bits before it computes with it, so a scalar also brings float32.
    """
    dtype = site.dtype
    scalars = [not isinstance(x, Handle) or (not x.shape and x.dtype != dtype) for x in given]
    computed = widened(dtype) if wide or any(scalars) else dtype
    return [
        (x if scalar else x.to(dtype)).to(computed)
        if isinstance(x, Handle)
        else constant(site.graph, x, computed)
        for x, scalar in zip(given, scalars, strict=True)
    ]


def promoted(a: Handle, b: Operand) -> list[Handle]:
    """In their common type, for an operator whose result has another."""
    if not isinstance(b, Handle):
        dtype = torch.result_type(_stand_in(a), b)
        return [a.to(dtype), constant(a.graph, b, dtype)]
    dtype = a.dtype if a.dtype == b.dtype else torch.result_type(_stand_in(a), _stand_in(b))
    return [a.to(dtype), b.to(dtype)]


def no_common_type(node: fx.Node) -> str | None:
    """A float beside integers brings the default dtype, which may be float64."""
    a, b = (x.meta["val"] if isinstance(x, fx.Node) else x for x in node.args[:2])
    dtype = elementwise_dtypes(a, b, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)[1]
    return None if dtype in ELEMENTS else f"the kernel has no {str(dtype).removeprefix('torch.')}"


def _stand_in(x: Handle) -> torch.Tensor:
    """Promotion looks at the dtype, and at whether there are any axes."""
    return torch.empty([0] if x.shape else [], dtype=x.dtype, device="meta")


def _direct(function: F) -> Callable[..., Handle]:
    def lower(site: Site, *given: Operand) -> Handle:
        return apply(function, *map(site.cast, given))

    return lower


def _rounding(function: F) -> Callable[[Handle], Handle]:
    return lambda x: x.apply(function) if x.is_float else x


def _comparison(function: F, swapped: bool) -> Callable[..., Handle]:
    def lower(a: Handle, b: Operand) -> Handle:
        left, right = promoted(a, b)
        return apply(function, right, left) if swapped else apply(function, left, right)

    return lower


def _register_tables() -> None:
    same = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc sigmoid sin cos tan asin acos atan"
    for name in f"{same} sinh cosh tanh asinh acosh atanh atan2 abs maximum minimum".split():
        lowers(*overloads(name))(_direct(F[name]))
    for name in ("floor", "ceil", "round", "trunc"):
        lowers(*overloads(name))(_rounding(F[name]))
    for function, names in {
        F.negate: "neg",
        F.copysign: "copysign.Tensor copysign.Scalar",
        F.remainder: "fmod.Tensor fmod.Scalar",
        F.maximum: "clamp_min clamp_min.Tensor",
        F.minimum: "clamp_max clamp_max.Tensor",
        F.bit_and: "bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor logical_and",
        F.bit_or: "bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor logical_or",
        F.bit_xor: "bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor logical_xor",
        F.shift_left: "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar "
        "bitwise_left_shift.Scalar_Tensor __lshift__.Tensor __lshift__.Scalar",
        F.shift_right: "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar "
        "bitwise_right_shift.Scalar_Tensor __rshift__.Tensor __rshift__.Scalar",
    }.items():
        lowers(*overloads(names))(_direct(function))
    for name, function, swapped in (
        ("eq", F.equal, False),
        ("ne", F.not_equal, False),
        ("lt", F.less, False),
        ("le", F.less_equal, False),
        ("gt", F.less, True),
        ("ge", F.less_equal, True),
    ):
        lowers(*overloads(f"{name}.Tensor {name}.Scalar"), unless=no_common_type)(
            _comparison(function, swapped)
        )


_register_tables()


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def convert(site: Site, x: Handle, *_dtype: Any) -> Handle:
    return x.to(site.dtype)


def _scaled_sum(site: Site, function: F, a: Operand, b: Operand, alpha: Number) -> Handle:
    if alpha == 1:
        return apply(function, *operands(site, a, b))
    left, right, scale = operands(site, a, b, alpha)
    return apply(function, left, right * scale)


@lowers(aten.add.Tensor, aten.add.Scalar)
def add(site: Site, a: Operand, b: Operand, alpha: Number = 1) -> Handle:
    return _scaled_sum(site, F.bit_or if site.dtype == torch.bool else F.add, a, b, alpha)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def subtract(site: Site, a: Operand, b: Operand, alpha: Number = 1) -> Handle:
    return _scaled_sum(site, F.subtract, a, b, alpha)


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def subtract_from(site: Site, a: Operand, b: Operand, alpha: Number = 1) -> Handle:
    return _scaled_sum(site, F.subtract, b, a, alpha)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def multiply(site: Site, a: Operand, b: Operand) -> Handle:
    return apply(F.multiply, *operands(site, a, b))


@lowers(*overloads("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode"))
def divide(site: Site, a: Operand, b: Operand, rounding_mode: str | None = None) -> Handle:
    if rounding_mode == "floor":
        return floor_divide(site, a, b)
    quotient = apply(F.divide, *operands(site, a, b))
    return quotient.apply(F.trunc) if rounding_mode and quotient.is_float else quotient


def _crosses_zero(rest: Handle, divisor: Handle) -> Handle:
    """Where rounding a quotient down differs from rounding it towards zero."""
    return rest.differs(0) & (rest < 0).differs(divisor < 0)


@lowers(aten.floor_divide.default)
def floor_divide(site: Site, dividend: Operand, divisor: Operand) -> Handle:
    a, b = operands(site, dividend, divisor, wide=True)
    rest = a.apply(F.remainder, b)
    lower = _crosses_zero(rest, b).to(a.dtype)
    if not a.is_float:
        return a / b - lower
    # floor(a / b) would be one too many where the quotient rounds up to a whole number.
    quotient = ((a - rest) / b - lower).apply(F.round)
    signed = where(quotient.equals(0), apply(F.copysign, 0, a / b), quotient)
    return where(b.equals(0), a / b, signed)


@lowers(*overloads("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor"))
def remainder(site: Site, dividend: Operand, divisor: Operand) -> Handle:
    a, b = site.cast(dividend), site.cast(divisor)
    rest = a.apply(F.remainder, b)
    return where(_crosses_zero(rest, b), rest + b, rest)


@lowers(aten.reciprocal.default)
def reciprocal(site: Site, x: Handle) -> Handle:
    return apply(F.divide, 1, site.cast(x))


@lowers(aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(site: Site, base: Operand, exponent: Handle) -> Handle:
    return site.cast(base).apply(F.power, site.cast(exponent))


def _negative_power_of_integers(node: fx.Node) -> str | None:
    exponent = argument(node, "exponent")
    if isinstance(exponent, int) and exponent < 0 and not node.meta["val"].dtype.is_floating_point:
        return "integers have no negative powers"
    return None


# Eager has the same special cases, which differ from pow() at -0 and -infinity.
_POWERS: dict[Number, Callable[[Handle], Handle]] = {
    0: lambda x: x.full(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x.wide() * x.wide() * x.wide(),
    0.5: lambda x: x.apply(F.sqrt),
    -0.5: lambda x: x.apply(F.rsqrt),
    -1: lambda x: apply(F.divide, 1, x),
    -2: lambda x: apply(F.divide, 1, x.wide() * x.wide()),
}


@lowers(aten.pow.Tensor_Scalar, unless=_negative_power_of_integers)
def power_of_number(site: Site, x: Handle, exponent: Number) -> Handle:
    if special := _POWERS.get(exponent):
        return special(site.cast(x))
    return apply(F.power, *operands(site, x, exponent))


@lowers(aten.bitwise_not.default, aten.logical_not.default)
def invert(site: Site, x: Handle) -> Handle:
    return x.equals(0) if site.dtype == torch.bool else x.apply(F.bit_xor, -1)


@lowers(aten.where.self)
def select(site: Site, condition: Handle, a: Operand, b: Operand) -> Handle:
    return where(condition.to(torch.bool), site.cast(a), site.cast(b))


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(site: Site, x: Handle, mask: Handle, value: Operand) -> Handle:
    return select(site, mask, value, x)


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default)
def clamp(site: Site, x: Handle, least: "Operand | None", most: "Operand | None") -> Handle:
    x = site.cast(x)
    x = x if least is None else x.apply(F.maximum, site.cast(least))
    return x if most is None else x.apply(F.minimum, site.cast(most))


def _ignoring_nan(function: F) -> Callable[..., Handle]:
    def lower(site: Site, left: Handle, right: Handle) -> Handle:
        a, b = site.cast(left), site.cast(right)
        return where(a.is_nan(), b, where(b.is_nan(), a, apply(function, a, b)))

    return lower


lowers(aten.fmax.default)(_ignoring_nan(F.maximum))
lowers(aten.fmin.default)(_ignoring_nan(F.minimum))
lowers(aten.isnan.default)(Handle.is_nan)


@lowers(aten.isinf.default)
def is_infinite(site: Site, x: Handle) -> Handle:
    return x.apply(F.abs).equals(math.inf) if x.is_float else site.full(False, x.shape)


@lowers(aten.sign.default)
def sign(x: Handle) -> Handle:
    return where(x < 0, -1, (x > 0).to(x.dtype))


@lowers(aten.signbit.default)
def sign_bit(x: Handle) -> Handle:
    return (apply(F.copysign, 1, x) if x.is_float else x) < 0


@lowers(aten.hypot.default)
def hypotenuse(site: Site, left: Handle, right: Handle) -> Handle:
    a, b = (x.apply(F.abs) for x in operands(site, left, right, wide=True))
    long, short = a.apply(F.maximum, b), a.apply(F.minimum, b)
    # The squares themselves could overflow.
    ratio = where(long.equals(0), 0, short / long)
    return where(a.equals(math.inf) | b.equals(math.inf), math.inf, long * (ratio * ratio + 1).apply(F.sqrt))


@lowers(aten.round.decimals)
def round_to_decimals(x: Handle, *, decimals: int) -> Handle:
    if not x.is_float:
        return x
    x, scale = x.wide(), 10.0 ** abs(decimals)
    return (x / scale).apply(F.round) * scale if decimals < 0 else (x * scale).apply(F.round) / scale


@lowers(aten.relu.default)
def relu(x: Handle) -> Handle:
    return x.apply(F.maximum, 0)


@lowers(aten.silu.default)
def silu(x: Handle) -> Handle:
    x = x.wide()
    return x * x.apply(F.sigmoid)


@lowers(aten.gelu.default)
def gelu(x: Handle, approximate: str = "none") -> Handle:
    x = x.wide()
    if approximate == "tanh":
        gate = ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply(F.tanh)
    else:
        gate = (x * math.sqrt(0.5)).apply(F.erf)
    return x * 0.5 * (gate + 1)
