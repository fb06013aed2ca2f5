/* Rings: each share goes round to the rank that owns it, being summed, and then round again from there. */
#include "compiler-tools/generate/builder.h"

/* The rank so many places earlier in the ring. */
static uint32_t behind(const builder *b, uint32_t distance) {
  return (b->rank + b->ranks - distance % b->ranks) % b->ranks;
}
static location previous(const builder *b) { return message(behind(b, 1)); }
static location next(const builder *b) { return message((b->rank + 1) % b->ranks); }

/* The reduce-scatter. It leaves a move open, whose sources give this rank's share. */
static void sum_round(builder *b) {
  for (uint32_t k = 1; k <= b->ranks; k++) {
    if (k > 1) from(b, previous(b));
    from(b, input(behind(b, k)));
    if (k == b->ranks) return;
    to(b, next(b));
    emit(b, 1);
  }
}

/* The all-gather. It starts by completing a move whose sources give this rank's share. */
static void share_round(builder *b) {
  for (uint32_t k = 0; k < b->ranks; k++) {
    if (k) from(b, previous(b));
    to(b, output(behind(b, k)));
    if (k + 1 < b->ranks) to(b, next(b));
    emit(b, 1);
  }
}

void ring_allreduce(builder *b) {
  sum_round(b);
  share_round(b);
}

void ring_allgather(builder *b) {
  from(b, input(0));
  share_round(b);
}

void ring_reducescatter(builder *b) {
  sum_round(b);
  to(b, output(0));
  emit(b, 1);
}
