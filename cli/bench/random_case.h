/* The calls of a sweep. They are drawn as jobs make them: mostly sums and gathers of floats, in round counts and on
 * aligned buffers, but often enough anything else. A case follows from its seed alone, so all ranks draw the same. */
#ifndef WEFT_CLI_BENCH_RANDOM_CASE_H
#define WEFT_CLI_BENCH_RANDOM_CASE_H

#include "cli/baselines/baseline.h"

/* What may be drawn. The flags fix some choices, and the others are NONE. */
typedef struct {
  uint32_t ranks;
  uint64_t min_size, max_size;
  uint32_t collective, type, op, where, root;
  const baseline *baseline; /* unless NULL, only calls that it has too */
} case_limits;

typedef enum { ALIGNED, OFF_BY_ONE, UNALIKE, ALIGNMENTS } alignment;

extern const char *const alignment_names[ALIGNMENTS];

/* One call, or a group of calls that differ only in their counts. COLLECTIVE_SENDRECV stands for a send to the next
 * rank with a receive from the one before. */
typedef struct {
  collective collective;
  uint32_t root;
  weft_type type;
  weft_op op;
  placement where;
  alignment alignment;
  uint32_t calls;
  size_t counts[MAX_GROUP_TRIALS];
} sweep_case;

/* Fails if the limits leave no call. */
status case_draw(const case_limits *limits, uint64_t seed, sweep_case *drawn);

/* The bytes of a rank's larger buffers, over all calls. */
uint64_t case_size(const sweep_case *drawn, uint32_t ranks);
/* The easiest call that moves as many bytes in the same way: a single, aligned sum of f32 in a round count. */
sweep_case case_simplified(const sweep_case *drawn);
/* Such as "4 x reduce of 1000 bf16, avg, root 2, in-place, off by one". */
phrase case_text(const sweep_case *drawn);

#endif
