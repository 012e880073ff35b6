// Registers the generated dialect and hands its attributes' text to C.

#include "lib/ir/dialect.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/CAPI/Registration.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include "SpmdDialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "SpmdAttrs.h.inc"
#define GET_OP_CLASSES
#include "SpmdOps.h.inc"

using namespace mlir;

static bool skipToken(AsmParser &p) {
  std::string word;
  APInt number;
  return !p.parseOptionalLSquare() || !p.parseOptionalRSquare() || !p.parseOptionalLBrace() ||
         !p.parseOptionalRBrace() || !p.parseOptionalLParen() || !p.parseOptionalRParen() ||
         !p.parseOptionalComma() || !p.parseOptionalColon() || !p.parseOptionalEqual() ||
         !p.parseOptionalQuestion() || !p.parseOptionalStar() || !p.parseOptionalMinus() ||
         !p.parseOptionalKeywordOrString(&word) || p.parseOptionalInteger(number).has_value();
}

static ParseResult parseBracketed(AsmParser &p, std::string &text) {
  if (p.parseLess())
    return failure();
  const char *start = p.getCurrentLocation().getPointer();
  while (skipToken(p)) {
  }
  text.assign(start, p.getCurrentLocation().getPointer());
  return p.parseGreater();
}

static void printBracketed(AsmPrinter &p, StringRef text) {
  p << '<' << text << '>';
}

static ParseResult parseShardings(OpAsmParser &p, ArrayAttr &shardings) {
  SmallVector<Attribute> list;
  ParseResult result = p.parseCommaSeparatedList([&] {
    list.push_back(shardc::ShardingAttr::parse(p, Type()));
    return success(static_cast<bool>(list.back()));
  });
  if (succeeded(result))
    shardings = p.getBuilder().getArrayAttr(list);
  return result;
}

static void printShardings(OpAsmPrinter &p, Operation *, ArrayAttr shardings) {
  llvm::interleaveComma(shardings.getAsRange<shardc::ShardingAttr>(), p,
                        [&](auto sharding) { sharding.print(p); });
}

// A decimal number is an f64. MLIR prints some floats as their bits, and an f32 has eight digits.
static ParseResult parseReal(OpAsmParser &p, FloatAttr &value) {
  const char *text = p.getCurrentLocation().getPointer();
  bool isF32 = strncmp(text, "0x", 2) == 0 && strspn(text + 2, "0123456789ABCDEFabcdef") <= 8;
  return p.parseAttribute(value, isF32 ? p.getBuilder().getF32Type() : p.getBuilder().getF64Type());
}

static void printReal(OpAsmPrinter &p, Operation *, FloatAttr value) {
  p.printAttributeWithoutType(value);
}

static SmallVector<StringRef> words(StringRef text) {
  SmallVector<StringRef> list;
  text.split(list, ' ', -1, /*KeepEmpty=*/false);
  return list;
}

// The bytecode of a Spmd_GrownOp, which Base.td describes.
static LogicalResult readGrown(DialectBytecodeReader &reader, OperationState &state,
                               StringRef first) {
  for (StringRef name : words(first)) {
    Attribute value;
    if (failed(name.consume_front("?") ? reader.readOptionalAttribute(value)
                                       : reader.readAttribute(value)))
      return failure();
    if (value)
      state.addAttribute(name, value);
  }
  Attribute last;
  if (failed(reader.readOptionalAttribute(last)))
    return failure();
  if (auto others = dyn_cast_if_present<DictionaryAttr>(last))
    state.addAttributes(others.getValue());
  else if (last)
    state.addAttribute("sharding", last);
  return success();
}

static void writeGrown(DialectBytecodeWriter &writer, Operation *op, StringRef first) {
  NamedAttrList others(dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute()));
  for (StringRef name : words(first))
    if (name.consume_front("?"))
      writer.writeOptionalAttribute(others.erase(name));
    else
      writer.writeAttribute(others.erase(name));
  writer.writeOptionalAttribute(others.getDictionary(op->getContext()));
}

#include "SpmdDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "SpmdAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "SpmdOps.cpp.inc"

void shardc::SpmdDialect::initialize() {
  addAttributes<ShardingAttr, ExtentAttr, MeshAttr, AxesAttr>();
  addOperations<
#define GET_OP_LIST
#include "SpmdOps.cpp.inc"
      >();
}

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(Spmd, spmd, shardc::SpmdDialect)

MlirModule module_parse(MlirContext context, MlirStringRef text, MlirStringRef name) {
  ParserConfig config(unwrap(context), /*verifyAfterParse=*/false);
  return wrap(parseSourceString<ModuleOp>(unwrap(text), config, unwrap(name)).release());
}

void register_llvm_translation(MlirContext context) {
  registerBuiltinDialectTranslation(*unwrap(context));
  registerLLVMDialectTranslation(*unwrap(context));
}

#define EXPOSE_TEXT_ATTRIBUTE(name, Class)                                                         \
  MlirAttribute name##_attr_get(MlirContext context, const char *text) {                           \
    return wrap(shardc::Class::get(unwrap(context), text));                                        \
  }                                                                                                \
  const char *name##_attr_text(MlirAttribute attribute) {                                          \
    auto typed = dyn_cast_if_present<shardc::Class>(unwrap(attribute));                            \
    return typed ? (typed.getText().empty() ? "" : typed.getText().data()) : nullptr;              \
  }

EXPOSE_TEXT_ATTRIBUTE(sharding, ShardingAttr)
EXPOSE_TEXT_ATTRIBUTE(extent, ExtentAttr)
EXPOSE_TEXT_ATTRIBUTE(mesh, MeshAttr)
EXPOSE_TEXT_ATTRIBUTE(axes, AxesAttr)
