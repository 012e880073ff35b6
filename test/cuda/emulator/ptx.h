// Reads and interprets the PTX of generated kernels: the part of the language that LLVM writes for
// them. Anything else is refused by name.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace emulator::ptx {

struct Type {
  char kind; // 'b', 'u', 's', 'f', 'g' for bf16, or 'p' for a predicate
  int bits;

  bool is_float() const {
    return kind == 'f' || kind == 'g';
  }
};

// Every thread's registers start with these, and then its kernel's parameters.
enum { THREAD, THREADS, BLOCK, BLOCKS, DISCARDED, ZERO, FIRST_PARAMETER };

// A register plus a constant. A label, a shared variable and a number are constants added to ZERO.
struct Operand {
  int slot = ZERO;
  uint64_t constant = 0;
  bool negated = false;
};

struct Instruction;
struct Thread;
using Semantics = void (*)(Thread &thread, const Instruction &instruction);

struct Instruction {
  std::string text;
  Semantics run;
  Operand guard = {ZERO, 1};
  uint64_t modifiers = 0;
  Type type, source_type; // the first and the last that it names
  // In order, with the members of a vector one after another.
  std::vector<Operand> operands;
  size_t first_size; // the members of the first operand
};

struct Kernel {
  size_t parameter_count = 0, register_count = 0, shared_bytes = 0;
  std::vector<Instruction> code;
};

// ptx_reader.cpp
std::map<std::string, Kernel> read_module(const std::string &text);

// ptx_instructions.cpp. `name` is such as "mul.wide.s32".
void decode(const std::string &name, Instruction &instruction);
void run_thread(const Kernel &kernel, const std::vector<uint64_t> &parameters);

} // namespace emulator::ptx
