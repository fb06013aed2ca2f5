/* Partners halve the range that they sum until each has one chunk, and then double it back. Ranks past the largest
 * power of two hand their input to a partner first, and get the result from it last. */
#include "compiler-tools/generate/builder.h"

static void add_from_peer(builder *b, spot own, uint32_t peer, uint32_t chunks) {
  from(b, own);
  copy(b, wire(peer), output(own.index), chunks);
}

void halving_doubling_allreduce(builder *b) {
  uint32_t core = b->chunks, rank = b->rank;
  if (rank >= core) {
    copy(b, input(0), wire(rank - core), core);
    copy(b, wire(rank - core), output(0), core);
    return;
  }
  bool has_guest = rank + core < b->ranks;
  spot (*current)(uint32_t) = has_guest ? output : input;
  if (has_guest) add_from_peer(b, input(0), rank + core, core);
  if (b->ranks == 1) copy(b, input(0), output(0), 1);
  for (uint32_t half = core / 2; half; half /= 2, current = output) {
    copy(b, current((rank ^ half) / half * half), wire(rank ^ half), half);
    add_from_peer(b, current(rank / half * half), rank ^ half, half);
  }
  for (uint32_t half = 1; half < core; half *= 2) {
    copy(b, output(rank / half * half), wire(rank ^ half), half);
    copy(b, wire(rank ^ half), output((rank ^ half) / half * half), half);
  }
  if (has_guest) copy(b, output(0), wire(rank + core), core);
}
