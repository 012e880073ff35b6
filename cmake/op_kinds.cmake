# Writes a line such as OP_KIND(OP_ADD, "spmd.add") to OUTPUT for each op that mlir-tblgen declared
# in the file DECLARATIONS, and for the ops of the func dialect that shardc reads.
file(STRINGS ${DECLARATIONS} lines REGEX "StringLiteral\\(\"spmd\\.")
string(REGEX MATCHALL "spmd\\.[a-z0-9_]+" names "${lines}")
foreach(name func.func func.call func.return ${names})
  string(REGEX REPLACE ".*\\." "OP_" kind ${name})
  string(TOUPPER ${kind} kind)
  string(APPEND text "OP_KIND(${kind}, \"${name}\")\n")
endforeach()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "${text}")
