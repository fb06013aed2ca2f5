#include "compiler-tools/ir/collective.h"

#include "support/parse.h"

const collective_shape collectives[COLLECTIVE_COUNT] = {
    [COLLECTIVE_CUSTOM] = {.name = "custom"},
    [COLLECTIVE_ALLREDUCE] = {"allreduce", .reduces = true},
    [COLLECTIVE_ALLGATHER] = {"allgather", .wide_output = true},
    [COLLECTIVE_REDUCESCATTER] = {"reducescatter", .wide_input = true, .reduces = true},
    [COLLECTIVE_ALLTOALL] = {"alltoall", .wide_input = true, .wide_output = true},
    [COLLECTIVE_BROADCAST] = {"broadcast", .from_root = true},
    [COLLECTIVE_REDUCE] = {"reduce", .reduces = true, .to_root = true},
    [COLLECTIVE_GATHER] = {"gather", .wide_output = true, .to_root = true},
    [COLLECTIVE_SCATTER] = {"scatter", .wide_input = true, .from_root = true},
    [COLLECTIVE_SENDRECV] = {.name = "sendrecv"},
};

collective collective_named(const char *name) {
  for (collective c = 0; c < COLLECTIVE_COUNT; c++)
    if (same_name(name, collectives[c].name)) return c;
  return COLLECTIVE_CUSTOM;
}
