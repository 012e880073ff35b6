# Every elementwise op on integers of every width, over all pairs of edge values.
# RUN: %python %s %t

from differential.cases import Suite, edge_values
from differential.makers import BINARY, BITS, UNARY
from differential.reference import PREDICATES

suite = Suite()
for type in BITS:
    edges = edge_values(type)
    case = suite.case("unary", type)
    x = case.input(edges, type)
    for name in (name for name, types in UNARY.items() if type in types):
        case.op(name, x)

    case = suite.case("binary", type)
    x, y = case.input(edges[:, None], type), case.input(edges, type)
    for name in (name for name, types in BINARY.items() if type in types):
        case.op(name, x, y)
    for predicate in PREDICATES:
        case.op("compare", x, y, type="i1", predicate=predicate)
suite.run()
