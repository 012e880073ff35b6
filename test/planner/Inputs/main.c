// usage: planner-search labellings|plans COUNT
#include "comparisons.h"

#include <math.h>
#include <stdio.h>

int main(int argc, char **argv) {
  g_assert(argc == 3);
  int count = (int)strtol(argv[2], NULL, 10), optimal = 0;
  for (int seed = 0; seed < count; seed++) {
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    Costs costs =
        g_str_equal(argv[1], "plans") ? compare_plans(random) : compare_labellings(random);
    if (fabs(costs.found - costs.least) <= 1e-9 * costs.least)
      optimal++;
    else
      printf("seed %d: found %.9g, least %.9g\n", seed, costs.found, costs.least);
  }
  printf("%d of %d are optimal\n", optimal, count);
  return optimal != count;
}
