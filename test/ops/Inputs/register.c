// Registers a family with one row: once, or twice if there is an argument.
#include "lib/ir/interfaces.h"

int main(int argc, char **argv G_GNUC_UNUSED) {
  static const OpInfo family[] = {{OP_ADD}, {0}};
  register_ops((const OpInfo *[]){family, argc > 1 ? family : NULL, NULL});
  return 0;
}
