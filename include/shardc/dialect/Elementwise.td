// Operands broadcast as in NumPy and share one element type. bf16 and f16 compute in f32.

class Spmd_Unary<string mnemonic, string text> : Spmd_Op<mnemonic, (ins Tensor:$input), "$input"> {
  let summary = text;
}

class Spmd_Binary<string mnemonic, string text>
    : Spmd_Op<mnemonic, (ins Tensor:$lhs, Tensor:$rhs), "$lhs `,` $rhs"> {
  let summary = text;
}

def Spmd_NegOp : Spmd_Unary<"neg", "Negation">;
def Spmd_AbsOp : Spmd_Unary<"abs", "Absolute value">;
def Spmd_SignOp : Spmd_Unary<"sign", "-1, 0 or 1; NaN stays NaN">;
def Spmd_ExpOp : Spmd_Unary<"exp", "Exponential">;
def Spmd_Expm1Op : Spmd_Unary<"expm1", "exp(x) - 1">;
def Spmd_LogOp : Spmd_Unary<"log", "Natural logarithm">;
def Spmd_Log1POp : Spmd_Unary<"log1p", "log(1 + x)">;
def Spmd_Log2Op : Spmd_Unary<"log2", "Logarithm to base 2; exact at powers of 2">;
def Spmd_Log10Op : Spmd_Unary<"log10", "Logarithm to base 10; exact at powers of 10">;
def Spmd_SqrtOp : Spmd_Unary<"sqrt", "Square root">;
def Spmd_RsqrtOp : Spmd_Unary<"rsqrt", "1 / sqrt(x)">;
def Spmd_CbrtOp : Spmd_Unary<"cbrt", "Cube root">;
def Spmd_TanhOp : Spmd_Unary<"tanh", "Hyperbolic tangent">;
def Spmd_SigmoidOp : Spmd_Unary<"sigmoid", "1 / (1 + exp(-x))">;
def Spmd_ErfOp : Spmd_Unary<"erf", "Error function">;
def Spmd_SinOp : Spmd_Unary<"sin", "Sine">;
def Spmd_CosOp : Spmd_Unary<"cos", "Cosine">;
def Spmd_TanOp : Spmd_Unary<"tan", "Tangent">;
def Spmd_AsinOp : Spmd_Unary<"asin", "Inverse sine">;
def Spmd_AcosOp : Spmd_Unary<"acos", "Inverse cosine">;
def Spmd_AtanOp : Spmd_Unary<"atan", "Inverse tangent">;
def Spmd_SinhOp : Spmd_Unary<"sinh", "Hyperbolic sine">;
def Spmd_CoshOp : Spmd_Unary<"cosh", "Hyperbolic cosine">;
def Spmd_AsinhOp : Spmd_Unary<"asinh", "Inverse hyperbolic sine">;
def Spmd_AcoshOp : Spmd_Unary<"acosh", "Inverse hyperbolic cosine">;
def Spmd_AtanhOp : Spmd_Unary<"atanh", "Inverse hyperbolic tangent">;
def Spmd_ErfcOp : Spmd_Unary<"erfc", "1 - erf(x)">;
def Spmd_ErfcxOp : Spmd_Unary<"erfcx", "exp(x * x) * erfc(x)">;
def Spmd_ErfinvOp : Spmd_Unary<"erfinv", "Inverse error function">;
def Spmd_NdtriOp : Spmd_Unary<"ndtri", "Quantile of the standard normal distribution">;
def Spmd_LgammaOp : Spmd_Unary<"lgamma", "Logarithm of the gamma function's absolute value">;
def Spmd_DigammaOp : Spmd_Unary<"digamma",
    "Derivative of `lgamma`; -1 / x at zero, and NaN at the other poles">;
def Spmd_I0EOp : Spmd_Unary<"i0e", "exp(-abs(x)) times the modified Bessel function I0">;
def Spmd_I1EOp : Spmd_Unary<"i1e", "exp(-abs(x)) times the modified Bessel function I1">;
def Spmd_FloorOp : Spmd_Unary<"floor", "Rounds down">;
def Spmd_CeilOp : Spmd_Unary<"ceil", "Rounds up">;
def Spmd_RoundOp : Spmd_Unary<"round", "Rounds to the nearest integer, halves to even">;
def Spmd_PopcountOp : Spmd_Unary<"popcount", "Number of set bits">;
def Spmd_ClzOp : Spmd_Unary<"clz", "Number of leading zero bits">;
def Spmd_NotOp : Spmd_Unary<"not", "Bitwise or logical not">;
def Spmd_CastOp : Spmd_Unary<"cast",
    "Converts to the result's element type. Float to integer truncates and saturates, "
    "NaN gives 0; to i1 tests for non-zero">;
def Spmd_BitcastOp : Spmd_Unary<"bitcast",
    "Reads the same bits as another element type of equal width">;

def Spmd_AddOp : Spmd_Binary<"add", "Sum">;
def Spmd_SubOp : Spmd_Binary<"sub", "Difference">;
def Spmd_MulOp : Spmd_Binary<"mul", "Product">;
def Spmd_DivOp : Spmd_Binary<"div",
    "Quotient. Integers round toward zero, and x / 0 has all bits set">;
def Spmd_RemOp : Spmd_Binary<"rem", "Remainder with the dividend's sign. For integers x % 0 is x">;
def Spmd_PowOp : Spmd_Binary<"pow", "Power">;
def Spmd_Atan2Op : Spmd_Binary<"atan2", "Angle of the point (rhs, lhs)">;
def Spmd_ZetaOp : Spmd_Binary<"zeta",
    "Hurwitz's zeta function: the sum of (rhs + k)^-lhs from k = 0. Only `rhs` has a gradient">;
def Spmd_PolygammaOp : Spmd_Binary<"polygamma",
    "Derivative number `lhs` of `digamma`, at `rhs`. Only `rhs` has a gradient">;
def Spmd_NextafterOp : Spmd_Binary<"nextafter", "The next float after `lhs` toward `rhs`">;
def Spmd_MaxOp : Spmd_Binary<"max", "Maximum; NaN wins">;
def Spmd_MinOp : Spmd_Binary<"min", "Minimum; NaN wins">;
def Spmd_XorOp : Spmd_Binary<"xor", "Bitwise or logical exclusive or">;
def Spmd_ShiftLeftOp : Spmd_Binary<"shift_left", "Left shift; 0 past the width">;
def Spmd_ShiftRightOp : Spmd_Binary<"shift_right", "Logical right shift; 0 past the width">;
def Spmd_ShiftRightSignedOp : Spmd_Binary<"shift_right_signed",
    "Arithmetic right shift; the sign past the width">;
def Spmd_AndOp : Spmd_Binary<"and", "Bitwise or logical and">;
def Spmd_OrOp : Spmd_Binary<"or", "Bitwise or logical or">;

def Spmd_CompareOp : Spmd_Op<"compare", (ins StrAttr:$predicate, Tensor:$lhs, Tensor:$rhs),
                             "$predicate $lhs `,` $rhs"> {
  let summary = "Compares by `eq`, `ne`, `lt`, `le`, `gt` or `ge`; only `ne` holds for NaN";
}

def Spmd_WhereOp : Spmd_Op<"where", (ins Tensor:$condition, Tensor:$lhs, Tensor:$rhs),
                           "$condition `,` $lhs `,` $rhs"> {
  let summary = "`lhs` where the condition holds, `rhs` elsewhere";
}

def Spmd_LerpOp : Spmd_Op<"lerp", (ins Tensor:$start, Tensor:$end, Tensor:$weight),
                          "$start `,` $end `,` $weight"> {
  let summary = "start + weight * (end - start)";
}

def Spmd_FmaOp : Spmd_Op<"fma", (ins Tensor:$lhs, Tensor:$rhs, Tensor:$addend),
                         "$lhs `,` $rhs `,` $addend"> {
  let summary = "lhs * rhs + addend, without rounding the product";
}
