#include "lib/emit/x86.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/TargetParser/X86TargetParser.h"

bool x86_cpu_has(const char *cpu, const char *feature) {
  llvm::SmallVector<llvm::StringRef> features;
  if (llvm::X86::parseArchX86(cpu, /*Only64Bit=*/true) != llvm::X86::CK_None)
    llvm::X86::getFeaturesForCPU(cpu, features);
  return llvm::is_contained(features, feature);
}
