#include "lib/target/x86.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/TargetParser/X86TargetParser.h"

bool x86_cpu_has(const char *cpu, const char *feature) {
  llvm::SmallVector<llvm::StringRef> listed;
  if (llvm::X86::parseArchX86(cpu, /*Only64Bit=*/true) != llvm::X86::CK_None)
    llvm::X86::getFeaturesForCPU(cpu, listed);
  llvm::StringMap<bool> implied;
  for (llvm::StringRef name : listed) {
    implied[name] = true;
    llvm::X86::updateImpliedFeatures(name, true, implied);
  }
  return implied.lookup(feature);
}
