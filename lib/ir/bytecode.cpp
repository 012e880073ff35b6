#include "lib/ir/bytecode.h"

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/thread.h"

using namespace mlir;

namespace {

// MLIR's reader walks all regions recursively before we can count them. This lasts for a million
// levels, and only the pages that are used take memory.
constexpr unsigned READER_STACK_BYTES = 256 << 20;

class NestingCheck {
public:
  explicit NestingCheck(int limit) : limit(limit) {}

  bool fits(Operation &op, int level = 0) {
    if (level > limit || !fits(LocationAttr(op.getLoc())) || !fits(op.getRawDictionaryAttrs()) ||
        !fits(op.getPropertiesAsAttribute()) ||
        !llvm::all_of(op.getResultTypes(), [&](Type type) { return fits(type); }))
      return false;
    for (Region &region : op.getRegions())
      for (Block &block : region) {
        for (BlockArgument argument : block.getArguments())
          if (!fits(argument.getType()) || !fits(LocationAttr(argument.getLoc())))
            return false;
        for (Operation &inner : block)
          if (!fits(inner, level + 1))
            return false;
      }
    return true;
  }

private:
  bool fits(Attribute attribute) {
    return height(attribute, 0) <= limit;
  }
  bool fits(Type type) {
    return height(type, 0) <= limit;
  }

  // The levels of an attribute or a type; some number past the limit if there are too many.
  template <typename Element> int height(Element element, int level) {
    if (!element)
      return 0;
    if (level > limit)
      return level;
    // The entry of 0 also ends the descent into a type that contains itself.
    auto [known, is_new] = heights.try_emplace(element.getAsOpaquePointer(), 0);
    if (!is_new)
      return known->second;
    int below = 0;
    auto visit = [&](auto part) { below = std::max(below, height(part, level + 1)); };
    element.walkImmediateSubElements(visit, visit);
    return heights[element.getAsOpaquePointer()] = below + 1;
  }

  int limit;
  DenseMap<const void *, int> heights;
};

// From the inside out: erasing the outermost op first takes time quadratic in the depth.
void discard(ModuleOp module) {
  module->dropAllReferences();
  module->walk([](Operation *op) { op->erase(); });
}

ModuleOp read(MLIRContext *context, StringRef data, StringRef name, int max_nesting) {
  Location file = FileLineColLoc::get(context, name, 0, 0);
  ModuleOp module = ModuleOp::create(file);
  Block *body = module.getBody();
  ParserConfig config(context, /*verifyAfterParse=*/false);
  bool is_read = succeeded(parseSourceString(data, body, config, name));
  if (is_read && llvm::hasSingleElement(*body) && isa<ModuleOp>(body->front())) {
    OwningOpRef<ModuleOp> wrapper = std::exchange(module, cast<ModuleOp>(body->front()));
    module->remove();
  }
  if (is_read && !NestingCheck(max_nesting).fits(*module.getOperation()))
    emitError(file) << "regions, attributes or types nest deeper than the limit of " << max_nesting;
  else if (is_read && succeeded(verify(module)))
    return module;
  discard(module);
  return nullptr;
}

} // namespace

MlirModule module_read_bytecode(MlirContext context, MlirStringRef data, MlirStringRef name,
                                int max_nesting) {
  ModuleOp module;
  llvm::thread reader(std::optional(READER_STACK_BYTES), [&] {
    module = read(unwrap(context), unwrap(data), unwrap(name), max_nesting);
  });
  reader.join();
  return wrap(module);
}
