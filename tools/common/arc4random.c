// LLVM's archives call arc4random, and need nothing else that came after glibc 2.34.

#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

uint32_t arc4random(void) {
  uint32_t number;
  if (getentropy(&number, sizeof number) != 0)
    abort(); // as glibc's does
  return number;
}
