#include "runtime/base/names.h"

#include "compiler-tools/ir/collective.h"

const char *const type_names[ELEMENT_TYPES] = {"i8",  "u8",  "i32", "u32",  "i64",  "u64",
                                               "f16", "f32", "f64", "bf16", "e4m3", "e5m2"};
const char *const operator_names[OPERATORS] = {"sum", "prod", "max", "min", "avg", "premul"};

const char *call_name(weft_collective kind) {
  static const char *const p2p_names[] = {"send", "receive", "alltoallv"};
  return kind < WEFT_SEND ? collectives[kind].name : p2p_names[kind - WEFT_SEND];
}
