#include "compiler-tools/ir/collective.h"

#include "support/parse.h"

const collective_shape collectives[COLLECTIVE_COUNT] = {
    [COLLECTIVE_CUSTOM] = {.name = "custom"},
    [COLLECTIVE_ALLREDUCE] = {.name = "allreduce", .reduces = true},
    [COLLECTIVE_ALLGATHER] = {.name = "allgather", .wide_output = true},
    [COLLECTIVE_REDUCESCATTER] = {.name = "reducescatter", .wide_input = true, .reduces = true},
    [COLLECTIVE_ALLTOALL] = {.name = "alltoall", .wide_input = true, .wide_output = true},
    [COLLECTIVE_BROADCAST] = {.name = "broadcast", .from_root = true},
    [COLLECTIVE_REDUCE] = {.name = "reduce", .reduces = true, .to_root = true},
    [COLLECTIVE_GATHER] = {.name = "gather", .wide_output = true, .to_root = true},
    [COLLECTIVE_SCATTER] = {.name = "scatter", .wide_input = true, .from_root = true},
    [COLLECTIVE_SENDRECV] = {.name = "sendrecv"},
};

collective collective_named(const char *name) {
  for (collective each = 0; each < COLLECTIVE_COUNT; each++)
    if (same_name(name, collectives[each].name)) return each;
  return COLLECTIVE_CUSTOM;
}
