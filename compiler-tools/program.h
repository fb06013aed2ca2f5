/* A plan compiled for one target: the bytecode of every rank. It owns its arena, and never changes once compiled. */
#ifndef WEFT_COMPILER_PROGRAM_H
#define WEFT_COMPILER_PROGRAM_H

#include "compiler-tools/ir/plan.h"
#include "interpreter/isa/rank_program.h"

typedef struct {
  arena memory;
  rank_program *ranks;
  place *places; /* in the plan's text, by the step that an instruction names */
  uint32_t rank_count, steps;
  uint32_t segment_chunks, chunk_cells;
  uint32_t merged_chunks; /* so many chunks of the plan make one of the code */

  /* The most that any rank needs. */
  uint32_t scratch_chunks, packet_chunks, flag_slots, max_lanes;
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
