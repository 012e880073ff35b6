// What each PTX instruction does, after the "Parallel Thread Execution ISA" manual.
#include "test/cuda/emulator/ptx.h"

#include "test/cuda/emulator/emulator.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace emulator::ptx {

struct Thread {
  std::vector<uint64_t> registers;
  size_t next, shared_bytes;

  uint64_t read(const Operand &operand) const {
    return (registers[operand.slot] + operand.constant) ^ operand.negated;
  }
};

namespace {

// clang-format off
#define MODIFIERS(X)                                                                               \
  X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(equ) X(neu) X(ltu) X(leu) X(gtu) X(geu) X(num) X(nan)      \
  X(lo) X(hi) X(wide) X(rn) X(rni) X(rzi) X(rmi) X(rpi) X(NaN) X(param) X(global) X(shared) X(nc)  \
  X(volatile) X(v2) X(v4) X(uni) X(sync) X(bfly) X(l) X(r) X(wrap) X(clamp) X(relaxed) X(sys) X(gpu) X(cas)
// clang-format on

enum Modifier {
#define ENUMERATE(name) IS_##name,
  MODIFIERS(ENUMERATE)
};

uint64_t low_bits(uint64_t value, uint64_t bits) {
  return bits >= 64 ? value : value & ((uint64_t{1} << bits) - 1);
}

uint64_t extend(uint64_t value, Type type) {
  int unused = 64 - type.bits;
  return type.kind == 's' ? (uint64_t)((int64_t)(value << unused) >> unused)
                          : low_bits(value, type.bits);
}

cudaDataType storage_of(Type type) {
  return type.kind == 'g' ? CUDA_R_16BF : type.bits == 16 ? CUDA_R_16F : CUDA_R_32F;
}

// A long double holds every value of every type.
long double value_of(uint64_t bits, Type type) {
  double wide;
  memcpy(&wide, &bits, sizeof wide);
  if (type.is_float())
    return type.bits == 64 ? wide : load_float(storage_of(type), &bits, 0);
  return type.kind == 's' ? (long double)(int64_t)extend(bits, type) : extend(bits, type);
}

// Arithmetic makes the same NaN whatever its operands, and not the host's.
uint64_t float_bits(long double value, Type type) {
  uint64_t bits = 0;
  auto wide = (double)value;
  if (std::isnan(value))
    return low_bits(~uint64_t{0}, type.bits - 1);
  if (type.bits == 64)
    memcpy(&bits, &wide, sizeof wide);
  else
    store_float(storage_of(type), &bits, 0, (float)value);
  return bits;
}

// One instruction in one thread. Operand 0 is the destination.
struct Step {
  Thread &thread;
  const Instruction &in;

  bool has(Modifier modifier) const {
    return in.modifiers >> modifier & 1;
  }
  uint64_t raw(size_t index) const {
    return thread.read(in.operands.at(index));
  }
  uint64_t u(size_t index) const {
    return extend(raw(index), in.source_type);
  }
  __int128 integer(size_t index) const {
    return in.source_type.kind == 's' ? (__int128)(int64_t)u(index) : (__int128)u(index);
  }
  long double f(size_t index) const {
    return value_of(raw(index), in.source_type);
  }
  uint64_t rounded(long double value) const {
    return float_bits(value, in.type);
  }
  void set(size_t index, uint64_t value) const {
    thread.registers[in.operands[index].slot] = value;
  }
};

// ---- Arithmetic

uint64_t multiply(const Step &s) {
  if (s.has(IS_hi))
    return (uint64_t)((unsigned __int128)s.integer(1) * s.integer(2) >> s.in.type.bits);
  return s.u(1) * s.u(2);
}

uint64_t fused_multiply_add(const Step &s) {
  return s.rounded(s.in.type.bits == 64 ? fma((double)s.f(1), (double)s.f(2), (double)s.f(3))
                                        : fmaf((float)s.f(1), (float)s.f(2), (float)s.f(3)));
}

uint64_t extreme(const Step &s, bool largest) {
  long double a = s.f(1), b = s.f(2);
  if (std::isnan(a) || std::isnan(b))
    return s.rounded(s.has(IS_NaN) ? NAN : std::isnan(a) ? b : a);
  bool less = a < b || (a == b && std::signbit(a));
  return s.raw(less == largest ? 2 : 1);
}

uint64_t compare(const Step &s) {
  long double a = s.f(1), b = s.f(2);
  if (std::isnan(a) || std::isnan(b))
    return s.has(IS_equ) || s.has(IS_neu) || s.has(IS_ltu) || s.has(IS_leu) || s.has(IS_gtu) ||
           s.has(IS_geu) || s.has(IS_nan);
  bool or_equal = s.has(IS_le) || s.has(IS_leu) || s.has(IS_ge) || s.has(IS_geu);
  if (a == b)
    return s.has(IS_num) || s.has(IS_eq) || s.has(IS_equ) || or_equal;
  bool less = s.has(IS_lt) || s.has(IS_ltu) || s.has(IS_le) || s.has(IS_leu);
  bool greater = s.has(IS_gt) || s.has(IS_gtu) || s.has(IS_ge) || s.has(IS_geu);
  return s.has(IS_num) || s.has(IS_ne) || s.has(IS_neu) || (a < b ? less : greater);
}

uint64_t convert(const Step &s) {
  Type to = s.in.type;
  if (!to.is_float() && !s.in.source_type.is_float())
    return extend(s.u(1), to);
  if (s.in.operands.size() == 3) // to a pair
    return s.rounded(s.f(1)) << 16 | s.rounded(s.f(2));
  long double value = s.f(1);
  value = s.has(IS_rni)   ? nearbyintl(value)
          : s.has(IS_rzi) ? truncl(value)
          : s.has(IS_rmi) ? floorl(value)
          : s.has(IS_rpi) ? ceill(value)
                          : value;
  if (to.is_float())
    return s.rounded(value);
  if (std::isnan(value))
    return to.bits == 64 ? uint64_t{1} << 63 : 0;
  long double end = ldexpl(1, to.bits - (to.kind == 's'));
  return (uint64_t)(__int128)std::clamp(value, to.kind == 's' ? -end : 0, end - 1);
}

// ---- Bits

uint64_t shift_right(const Step &s) {
  return (uint64_t)(s.integer(1) >> std::min<uint32_t>(s.raw(2), s.in.type.bits));
}

uint64_t funnel_shift(const Step &s) {
  uint32_t distance = s.has(IS_clamp) ? std::min<uint32_t>(s.raw(3), 32) : s.raw(3) % 32;
  uint64_t both = s.u(2) << 32 | s.u(1);
  return s.has(IS_l) ? both << distance >> 32 : both >> distance;
}

uint64_t extract_field(const Step &s) {
  int length = (int)(s.raw(3) & 0xff), start = std::min<int>(s.raw(2) & 0xff, 64);
  return length ? extend((uint64_t)(s.integer(1) >> start), {s.in.type.kind, std::min(length, 64)})
                : 0;
}

uint64_t insert_field(const Step &s) {
  uint64_t start = s.raw(3) & 0xff;
  if (start >= 64)
    return s.u(2);
  uint64_t field = low_bits(~uint64_t{0}, s.raw(4) & 0xff) << start;
  return (s.u(2) & ~field) | (s.u(1) << start & field);
}

uint64_t permute_bytes(const Step &s) {
  uint64_t bytes = s.u(2) << 32 | s.u(1), result = 0;
  for (int i = 0; i < 4; i++) {
    uint64_t selector = s.u(3) >> 4 * i, byte = bytes >> 8 * (selector & 7) & 0xff;
    result |= (selector & 8 ? byte / 128 * 0xff : byte) << 8 * i;
  }
  return result;
}

uint64_t sign_bit(const Step &s) {
  return uint64_t{1} << (s.in.type.bits - 1);
}

// ---- Data movement

void move(const Step &s) {
  size_t targets = s.in.first_size, sources = s.in.operands.size() - targets;
  uint64_t value = 0, bits = s.in.type.bits;
  for (size_t i = 0; i < sources; i++)
    value |= low_bits(s.raw(targets + i), bits / sources) << i * bits / sources;
  for (size_t i = 0; i < targets; i++)
    s.set(i, low_bits(value >> i * bits / targets, bits / targets));
}

char *locate(const Step &s, uint64_t address, size_t bytes) {
  const char *text = s.in.text.c_str();
  require(address % bytes == 0, "PTX: a misaligned access in %s", text);
  if (s.has(IS_shared)) {
    require(address + bytes <= s.thread.shared_bytes, "PTX: past shared memory in %s", text);
    return reinterpret_cast<char *>(dynamic_shared) + address;
  }
  require_device_range(reinterpret_cast<char *>(address), bytes, text);
  return reinterpret_cast<char *>(address);
}

void load(const Step &s) {
  size_t count = s.in.first_size, bytes = s.in.type.bits / 8;
  if (s.has(IS_param)) {
    require(count == 1 && !s.in.operands[1].constant, "PTX: part of a parameter is not emulated");
    return s.set(0, s.u(1));
  }
  const char *from = locate(s, s.raw(count), count * bytes);
  for (size_t i = 0; i < count; i++) {
    uint64_t value = 0;
    memcpy(&value, from + i * bytes, bytes);
    s.set(i, extend(value, s.in.type));
  }
}

void store(const Step &s) {
  size_t count = s.in.operands.size() - 1, bytes = s.in.type.bits / 8;
  char *to = locate(s, s.raw(0), count * bytes);
  for (size_t i = 0; i < count; i++) {
    uint64_t value = s.raw(1 + i);
    memcpy(to + i * bytes, &value, bytes);
  }
}

uint64_t compare_and_swap(const Step &s) {
  require(s.has(IS_cas), "PTX: %s is not emulated", s.in.text.c_str());
  size_t bytes = s.in.type.bits / 8;
  char *word = locate(s, s.raw(1), bytes);
  uint64_t old = 0, value = s.u(3);
  memcpy(&old, word, bytes);
  if (old == s.u(2))
    memcpy(word, &value, bytes);
  return old;
}

uint64_t shuffle(const Step &s) {
  require(s.has(IS_bfly) && s.u(3) == WARP_LANES - 1, "PTX: %s is not emulated", s.in.text.c_str());
  return warp_exchange(s.u(4), s.u(1), (int)((threadIdx.x ^ s.u(2)) % WARP_LANES));
}

#define DOES(statement)                                                                            \
  [](Thread &thread, const Instruction &in) {                                                      \
    [[maybe_unused]] Step s{thread, in};                                                           \
    statement;                                                                                     \
  }
#define GIVES(value) DOES(s.set(0, value))
#define GIVES_FLOAT(value) GIVES(s.rounded(value))

const std::map<std::string, Semantics> FOR_FLOATS = {
    {"add", GIVES_FLOAT(s.f(1) + s.f(2))},
    {"sub", GIVES_FLOAT(s.f(1) - s.f(2))},
    {"mul", GIVES_FLOAT(s.f(1) * s.f(2))},
    {"div", GIVES_FLOAT(s.f(1) / s.f(2))},
    {"rcp", GIVES_FLOAT(1 / s.f(1))},
    {"sqrt", GIVES_FLOAT(sqrtl(s.f(1)))},
    {"fma", GIVES(fused_multiply_add(s))},
    {"neg", GIVES(s.u(1) ^ sign_bit(s))},
    {"abs", GIVES(s.u(1) & ~sign_bit(s))},
    {"copysign", GIVES((s.u(1) & sign_bit(s)) | (s.u(2) & ~sign_bit(s)))},
};

// The bits of a register above its type are left as they come, but a predicate is 0 or 1.
const std::map<std::string, Semantics> FOR_ANY_TYPE = {
    {"add", GIVES(s.u(1) + s.u(2))},
    {"sub", GIVES(s.u(1) - s.u(2))},
    {"mul", GIVES(multiply(s))},
    {"mad", GIVES(multiply(s) + s.raw(3))},
    {"div", GIVES(s.u(2) ? (uint64_t)(s.integer(1) / s.integer(2)) : ~uint64_t{0})},
    {"rem", GIVES(s.u(2) ? (uint64_t)(s.integer(1) % s.integer(2)) : ~uint64_t{0})},
    {"neg", GIVES(-s.u(1))},
    {"abs", GIVES(s.integer(1) < 0 ? -s.u(1) : s.u(1))},
    {"min", GIVES(extreme(s, false))},
    {"max", GIVES(extreme(s, true))},
    {"and", GIVES(s.u(1) & s.u(2))},
    {"or", GIVES(s.u(1) | s.u(2))},
    {"xor", GIVES(s.u(1) ^ s.u(2))},
    {"not", GIVES(low_bits(~s.u(1), s.in.type.bits))},
    {"shl", GIVES((uint32_t)s.raw(2) >= 64 ? 0 : s.u(1) << (uint32_t)s.raw(2))},
    {"shr", GIVES(shift_right(s))},
    {"shf", GIVES(funnel_shift(s))},
    {"bfe", GIVES(extract_field(s))},
    {"bfi", GIVES(insert_field(s))},
    {"prmt", GIVES(permute_bytes(s))},
    {"popc", GIVES(__builtin_popcountll(s.u(1)))},
    {"clz", GIVES(s.in.type.bits - (s.u(1) ? 64 - __builtin_clzll(s.u(1)) : 0))},
    {"setp", GIVES(compare(s))},
    {"selp", GIVES(s.raw(s.raw(3) & 1 ? 1 : 2))},
    {"cvt", GIVES(convert(s))},
    {"mov", DOES(move(s))},
    {"ld", DOES(load(s))},
    {"st", DOES(store(s))},
    {"atom", GIVES(compare_and_swap(s))},
    {"shfl", GIVES(shuffle(s))},
    {"bar", DOES(block_barrier())},
    {"bra", DOES(thread.next = s.raw(0))},
    {"ret", DOES(thread.next = SIZE_MAX)},
};

bool read_type(const std::string &word, Type &type) {
  size_t digits = word.find_first_of("0123456789");
  if (word == "pred")
    type = {'p', 1};
  else if (digits == 2 && word.compare(0, 2, "bf") == 0)
    type = {'g', 16};
  else if (digits == 1 && strchr("busf", word[0]))
    type = {word[0], atoi(word.c_str() + 1)};
  else
    return false;
  return true;
}

} // namespace

void decode(const std::string &name, Instruction &in) {
#define NAME(name) {#name, IS_##name},
  static const std::map<std::string, Modifier> modifiers = {MODIFIERS(NAME)};
  std::string opcode = name.substr(0, name.find('.'));
  in.type = in.source_type = {};
  bool known = opcode == "cvt" || name.find("x2") == std::string::npos;
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    std::string word = name.substr(dot + 1, name.find('.', dot + 1) - dot - 1);
    if (modifiers.count(word))
      in.modifiers |= uint64_t{1} << modifiers.at(word);
    else
      known &= read_type(word, in.source_type);
    if (!in.type.kind)
      in.type = in.source_type;
  }
  const auto &table = in.type.is_float() && FOR_FLOATS.count(opcode) ? FOR_FLOATS : FOR_ANY_TYPE;
  require(known && table.count(opcode), "PTX: %s is not emulated", in.text.c_str());
  in.run = table.at(opcode);
}

void run_thread(const Kernel &kernel, const std::vector<uint64_t> &parameters) {
  Thread thread = {{threadIdx.x, blockDim.x, blockIdx.x, gridDim.x, 0, 0}, 0, kernel.shared_bytes};
  thread.registers.insert(thread.registers.end(), parameters.begin(), parameters.end());
  thread.registers.resize(kernel.register_count, ~uint64_t{0});
  while (thread.next < kernel.code.size()) {
    const Instruction &in = kernel.code[thread.next++];
    if (thread.read(in.guard) & 1)
      in.run(thread, in);
  }
}

} // namespace emulator::ptx
