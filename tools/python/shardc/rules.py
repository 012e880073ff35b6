"""`shardc.register_rule`. The compiler reads a rule once it knows the shapes of the op."""

import sys
from collections.abc import Mapping
from typing import Any

from .errors import Error

# By the target of a custom call, or by a PyTorch op's name with its overload, if one was given.
_rules: dict[str, str] = {}


def register_rule(
    op: Any,
    rule: str,
    *,
    whole: str = "",
    reduction: str | None = None,
    sizes: Mapping[str, int] | None = None,
) -> None:
    """Says how an op that shardc does not know may run on shards. See docs/custom-ops.md.

    `op` is the target of a JAX custom call, or a PyTorch op or its name, such as "mylib::rms".
    In a `rule` such as "...d,d->...d", a letter promises that the op gives the right shards when
    it is called on shards of those dimensions. The letters in `whole` are never sharded. Nor are
    those that a result lacks, unless `reduction` ("sum", "product", "max" or "min") combines the
    ranks' results. `sizes` gives those of letters in parentheses that the shapes leave open.
    """
    if not isinstance(rule, str) or rule.count("->") != 1:
        raise Error(f"a rule has one arrow, as in 'ab,b->ab', but this one is {rule!r}")
    if reduction not in (None, "sum", "product", "max", "min"):
        raise Error(f"reduction is 'sum', 'product', 'max' or 'min', not {reduction!r}")
    for letter in [*whole, *(sizes or {})]:
        if len(letter) != 1 or not letter.isalpha() or letter not in rule:
            raise Error(f"the rule {rule!r} has no letter {letter!r}")
    clauses = [reduction or "", f"whole({''.join(whole)})" if whole else ""]
    clauses += [f"{letter}={size}" for letter, size in (sizes or {}).items()]
    _rules[_name(op)] = " ".join([rule.strip(), *filter(None, clauses)])


def _name(op: Any) -> str:
    if isinstance(op, str) and op:
        return op
    if torch := sys.modules.get("torch"):
        if isinstance(op, torch.library.CustomOpDef):
            op = op._opoverload
        if isinstance(op, torch._ops.OpOverload):
            return f"{op._schema.name}.{op._overloadname}"
        if isinstance(op, torch._ops.OpOverloadPacket):
            return str(op._qualified_op_name)
    raise Error(f"register_rule takes the target of a custom call or a PyTorch op, not {op!r}")


def of_custom_calls() -> dict[str, str]:
    return dict(_rules)


def of_pytorch_op(op: Any) -> str | None:
    names = [_name(op), op._schema.name, str(op), str(op.overloadpacket)]
    return next((_rules[name] for name in names if name in _rules), None)
