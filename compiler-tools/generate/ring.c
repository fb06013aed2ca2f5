/* Rings: each share goes round to the rank that owns it, being summed, and then round again from there. */
#include "compiler-tools/generate/builder.h"

/* The rank so many places earlier in the ring. */
static uint32_t behind(const builder *builder, uint32_t distance) {
  return (builder->rank + builder->ranks - distance % builder->ranks) % builder->ranks;
}
static location previous(const builder *builder) { return message(behind(builder, 1)); }
static location next(const builder *builder) { return message((builder->rank + 1) % builder->ranks); }

/* The reduce-scatter. It leaves a move open, whose sources give this rank's share. */
static void sum_round(builder *builder) {
  for (uint32_t k = 1; k <= builder->ranks; k++) {
    if (k > 1) from(builder, previous(builder));
    from(builder, input(behind(builder, k)));
    if (k == builder->ranks) return;
    to(builder, next(builder));
    emit(builder, 1);
  }
}

/* The all-gather. It starts by completing a move whose sources give this rank's share. */
static void share_round(builder *builder) {
  for (uint32_t k = 0; k < builder->ranks; k++) {
    if (k) from(builder, previous(builder));
    to(builder, output(behind(builder, k)));
    if (k + 1 < builder->ranks) to(builder, next(builder));
    emit(builder, 1);
  }
}

void ring_allreduce(builder *builder) {
  sum_round(builder);
  share_round(builder);
}

void ring_allgather(builder *builder) {
  from(builder, input(0));
  share_round(builder);
}

void ring_reducescatter(builder *builder) {
  sum_round(builder);
  to(builder, output(0));
  emit(builder, 1);
}
