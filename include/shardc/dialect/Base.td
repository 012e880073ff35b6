include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Spmd_Dialect : Dialect {
  let name = "spmd";
  let cppNamespace = "::shardc";
  let summary = "Tensor programs that are sharded over a mesh of ranks";
  let useDefaultAttributePrinterParser = 1;
}

// Keeps the text between < and >, which lib/sharding/notation.c reads.
class Spmd_TextAttr<string name, string keyword> : AttrDef<Spmd_Dialect, name> {
  let mnemonic = keyword;
  let parameters = (ins StringRefParameter<>:$text);
  let assemblyFormat = "`` custom<Bracketed>($text)";
}

def Spmd_ShardingAttr : Spmd_TextAttr<"Sharding", "sharding"> {
  let summary = "How a tensor lies on the mesh: `<[{\"dp\"}, {?}], sum{\"tp\"}>`";
}

def Spmd_ExtentAttr : Spmd_TextAttr<"Extent", "extent"> {
  let summary = "The whole tensor behind a variable or local type: `<[seq, 50257{\"tp\"}]>`";
}

def Spmd_MeshAttr : Spmd_TextAttr<"Mesh", "mesh"> {
  let summary = "Named axes, major first: `<[\"dp\"=2, \"tp\"=4]>`";
}

def Spmd_AxesAttr : Spmd_TextAttr<"Axes", "axes"> {
  let summary = "Mesh axes, or pieces of them: `<{\"dp\", \"tp\":(1)2}>`";
}

def Spmd_Shardings : TypedArrayAttrBase<Spmd_ShardingAttr, "one sharding per result">;

def Spmd_Precision : StringBasedAttr<
    CPred<[{::llvm::isa<::mlir::StringAttr>($_self) &&
            ::llvm::is_contained({"default", "high"}, ::llvm::cast<::mlir::StringAttr>($_self))}]>,
    "`default` or `high`">;

defvar Tensor = AnyRankedTensor;

// An op on tensors: `format`, then optional shardings, then the functional type.
class Spmd_Op<string mnemonic, dag inputs, string format, list<Trait> traits = [Pure]>
    : Op<Spmd_Dialect, mnemonic, traits> {
  let arguments = !con(inputs, (ins OptionalAttr<Spmd_Shardings>:$sharding));
  let results = (outs Tensor:$result);
  let assemblyFormat = format # [{ (`sharded` custom<Shardings>($sharding)^)? attr-dict
                                   `:` functional-type(operands, results) }];
}

// Bytecode stores an op's attributes by position, so a new one would make stored files unreadable.
// An op that gains one lists the `first` that it had, sorted, with "?" before the optional ones.
// The others are stored by name, in the place of the shardings.
class Spmd_GrownOp<string mnemonic, dag inputs, string format, string first,
                   list<Trait> traits = [Pure]>
    : Spmd_Op<mnemonic, inputs, format, traits> {
  let useCustomPropertiesEncoding = 1;
  let extraClassDefinition = [{
    ::llvm::LogicalResult $cppClass::readProperties(::mlir::DialectBytecodeReader &reader,
                                                    ::mlir::OperationState &state) {
      return readGrown(reader, state, "}] # first # [{");
    }
    void $cppClass::writeProperties(::mlir::DialectBytecodeWriter &writer) {
      writeGrown(writer, *this, "}] # first # [{");
    }
  }];
}
