/* Partners halve the range that they sum until each has one chunk, and then double it back. Ranks past the largest
 * power of two hand their input to a partner first, and get the result from it last. */
#include "compiler-tools/generate/builder.h"

/* Adds a peer's message to `own`, and puts the sum at the same place in the output. */
static void add_from_peer(builder *builder, location own, uint32_t peer, uint32_t chunks) {
  from(builder, own);
  copy(builder, message(peer), output(own.index), chunks);
}

/* The first chunk of the aligned range of so many that holds a rank's own chunk. */
static uint32_t range_of(uint32_t rank, uint32_t chunks) { return rank / chunks * chunks; }

void halving_doubling_allreduce(builder *builder) {
  uint32_t core = builder->chunks; /* the largest power of two among the ranks, each of which owns a chunk */
  uint32_t rank = builder->rank;
  if (rank >= core) {
    copy(builder, input(0), message(rank - core), core);
    copy(builder, message(rank - core), output(0), core);
    return;
  }

  bool has_extra_rank = rank + core < builder->ranks;
  if (has_extra_rank) add_from_peer(builder, input(0), rank + core, core);
  if (builder->ranks == 1) copy(builder, input(0), output(0), 1);

  /* The data is in the input until the first sum has been made. */
  location (*current)(uint32_t) = has_extra_rank ? output : input;
  for (uint32_t half = core / 2; half; half /= 2) {
    uint32_t partner = rank ^ half;
    copy(builder, current(range_of(partner, half)), message(partner), half);
    add_from_peer(builder, current(range_of(rank, half)), partner, half);
    current = output;
  }

  for (uint32_t half = 1; half < core; half *= 2) {
    uint32_t partner = rank ^ half;
    copy(builder, output(range_of(rank, half)), message(partner), half);
    copy(builder, message(partner), output(range_of(partner, half)), half);
  }
  if (has_extra_rank) copy(builder, output(0), message(rank + core), core);
}
