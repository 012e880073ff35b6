#include "test/cuda/emulator/ptx.h"

#include "test/cuda/emulator/emulator.h"

#include <algorithm>
#include <cstring>

namespace emulator::ptx {
namespace {

using Tokens = std::vector<std::string>;

Tokens tokenize(const std::string &text) {
  const char *const separators = " \t\n{}[]()<>,;:+@!|=";
  Tokens tokens;
  for (size_t at = 0; at < text.size();) {
    size_t end = std::max(text.find_first_of(separators, at), at + 1);
    if (text.compare(at, 2, "//") == 0)
      end = text.find('\n', at);
    else if (!isspace(text[at]))
      tokens.push_back(text.substr(at, end - at));
    at = end;
  }
  return tokens;
}

bool is_number(const std::string &token) {
  return isdigit(token[0]) || token[0] == '-';
}

uint64_t number_of(const std::string &token) {
  bool float_bits = token.size() > 2 && token[0] == '0' && strchr("fFdD", token[1]);
  return strtoull(token.c_str() + (float_bits ? 2 : 0), nullptr, float_bits ? 16 : 0);
}

// Where each shared variable starts.
struct Shared {
  std::map<std::string, uint64_t> offsets;
  size_t bytes = 0;

  // ".shared .align 8 .b8 name[64];"
  void declare(Tokens::const_iterator token) {
    require(token[1] == ".align" && token[3] == ".b8" && token[5] == "[", "an odd shared variable");
    size_t alignment = number_of(token[2]);
    offsets[token[4]] = bytes = (bytes + alignment - 1) / alignment * alignment;
    bytes += number_of(token[6]);
  }
};

class KernelReader {
  Tokens::const_iterator &token;
  Shared shared;
  Kernel kernel;
  std::map<std::string, int> slots = {{"%tid.x", THREAD},
                                      {"%ntid.x", THREADS},
                                      {"%ctaid.x", BLOCK},
                                      {"%nctaid.x", BLOCKS},
                                      {"_", DISCARDED}};
  std::map<std::string, uint64_t> labels;
  std::map<size_t, std::string> branches; // the label of each, by its place in the code

  bool accept(const char *text) {
    return *token == text ? ++token, true : false;
  }

  void add_slot(const std::string &name) {
    slots[name] = (int)kernel.register_count++;
  }

  Operand read_operand() {
    bool negated = accept("!");
    const std::string &name = *token++;
    Operand operand = {ZERO, 0, negated};
    if (is_number(name))
      operand.constant = number_of(name);
    else if (name[0] == '$')
      branches[kernel.code.size()] = name;
    else if (shared.offsets.count(name))
      operand.constant = shared.offsets[name];
    else if (slots.count(name))
      operand.slot = slots[name];
    else
      violation("PTX: %s is not declared, or not emulated", name.c_str());
    if (accept("+"))
      operand.constant += number_of(*token++);
    return operand;
  }

  void read_instruction() {
    Instruction instruction;
    auto start = token;
    if (accept("@"))
      instruction.guard = read_operand();
    const std::string &name = *token++;
    instruction.first_size = 0;
    while (!accept(";")) {
      bool is_group = accept("{") || accept("[");
      do
        instruction.operands.push_back(read_operand());
      while (is_group && accept(","));
      token += is_group;
      if (!instruction.first_size)
        instruction.first_size = instruction.operands.size();
      accept(",");
    }
    for (; start != token; ++start)
      instruction.text += *start + " ";
    decode(name, instruction);
    kernel.code.push_back(std::move(instruction));
  }

  // ".reg .b32 %r<5>;" or ".reg .b16 low, high;"
  void read_registers() {
    token++;
    do {
      const std::string &name = *token++;
      if (!accept("<")) {
        add_slot(name);
        continue;
      }
      for (uint64_t i = 0; i < number_of(*token); i++)
        add_slot(name + std::to_string(i));
      token += 2;
    } while (accept(","));
  }

  void read_directive() {
    if (accept(".reg"))
      read_registers();
    else if (*token == ".shared")
      shared.declare(token);
    else
      require(*token == ".pragma", "PTX: %s is not emulated", token->c_str());
    while (*token++ != ";")
      ;
  }

public:
  KernelReader(Tokens::const_iterator &token, Shared shared)
      : token(token), shared(std::move(shared)) {}

  // From the parameters to the closing brace.
  Kernel read() {
    kernel.register_count = FIRST_PARAMETER;
    for (; *token != "{"; ++token)
      if ((token[1] == "," || token[1] == ")") && !is_number(*token) && *token != "(")
        add_slot(*token);
    kernel.parameter_count = kernel.register_count - FIRST_PARAMETER;
    int depth = 0;
    do {
      if (accept("{")) {
        depth++;
      } else if (accept("}")) {
        depth--;
      } else if (token[1] == ":") {
        labels[*token] = kernel.code.size();
        token += 2;
      } else if ((*token)[0] == '.') {
        read_directive();
      } else {
        read_instruction();
      }
    } while (depth > 0);
    for (const auto &[place, label] : branches)
      kernel.code[place].operands[0].constant = labels.at(label);
    kernel.shared_bytes = shared.bytes;
    return std::move(kernel);
  }
};

} // namespace

std::map<std::string, Kernel> read_module(const std::string &text) {
  const Tokens tokens = tokenize(text);
  std::map<std::string, Kernel> kernels;
  Shared shared;
  for (auto token = tokens.begin(); token != tokens.end();) {
    require(*token != ".func", "PTX: calls are not emulated");
    if (*token == ".shared")
      shared.declare(token);
    if (*token++ != ".entry")
      continue;
    const std::string &name = *token++;
    kernels[name] = KernelReader(token, shared).read();
  }
  return kernels;
}

} // namespace emulator::ptx
