"""Special functions. The compiler has their formulas and their gradients."""

from ...spmd.graph import Value
from .call import Argument, Call, translates


@translates("asin acos atan sinh cosh asinh acosh atanh erfc erfinv lgamma digamma nextafter")
@translates("special_erfcx special_ndtri special_i0e special_i1e")
@translates("polygamma special_zeta special_zeta.other_scalar special_zeta.self_scalar")
def special(call: Call, *arguments: Argument) -> Value:
    return call.b.apply(call.name.removeprefix("special_"), *map(call.tensor, arguments))


@translates("i0 special_i1", traced_gradient=True)
@translates("special_modified_bessel_i0 special_modified_bessel_i1", traced_gradient=True)
def modified_bessel(call: Call, x: Value) -> Value:
    b, x = call.b, call.tensor(x, call.wide)
    return b.apply(call.name[-2:] + "e", x) * b.apply("exp", b.apply("abs", x))
