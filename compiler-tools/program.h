/* A plan compiled for one target: the bytecode of every rank. It owns its arena, and never changes once compiled,
 * except that a plan in offsets gets each rank's code only when bind.h is asked for it. */
#ifndef WEFT_COMPILER_PROGRAM_H
#define WEFT_COMPILER_PROGRAM_H

#include "compiler-tools/ir/plan.h"
#include "interpreter/isa/rank_program.h"

/* The code that all ranks of a plan in offsets run, and where each stands on the plan's grid. */
typedef struct {
  const rank_program *in_offsets;
  const uint32_t *rank_at;            /* by point */
  const uint32_t *point_of, *host_of; /* by rank */
} offset_binding;

typedef struct {
  arena memory;
  rank_program *ranks;
  place *places; /* in the plan's text, by the step that an instruction names */
  uint32_t rank_count, steps;
  uint32_t segment_chunks, chunk_cells;
  uint32_t merged_chunks; /* so many chunks of the plan make one of the code */

  /* The most that any rank needs. */
  uint32_t scratch_chunks, packet_chunks, flag_slots, max_lanes;

  /* Of all messages between hosts: their order, places and values. Where two programs for `hosts_may_differ` have the
   * same, each host may run either. It is 0 for a plan in offsets. */
  uint64_t network_hash;

  /* These are zeroed, unless the plan is in offsets. */
  rank_grid grid;
  offset_binding binding;
} program;

static inline code_bounds program_bounds(const program *code) {
  return (code_bounds){.ranks = code->rank_count,
                       .steps = code->steps,
                       .segment_chunks = code->segment_chunks,
                       .chunk_cells = code->chunk_cells,
                       .scratch_chunks = code->scratch_chunks,
                       .packet_chunks = code->packet_chunks,
                       .flag_slots = code->flag_slots};
}

#endif
