# REQUIRES: jax
# RUN: %python %s %t
import sys

import by_hand
import jax
import shardc

cases = by_hand.collectives() | by_hand.structure() | by_hand.applications()
everything, inputs = by_hand.as_one_function(cases)
wanted = jax.jit(everything)(inputs)
by_hand.assert_same(shardc.jit(everything)(inputs), wanted)

model = shardc.load(shardc.compile(shardc.export(jax.jit(everything), (inputs,), sys.argv[1])))
got = model(*jax.tree.leaves(inputs))
by_hand.assert_same({n: [got[f"{n}.{i}"] for i in range(len(wanted[n]))] for n in wanted}, wanted)
