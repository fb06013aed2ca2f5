/* A plan compiled for one placement and one budget of blocks: the bytecode of every rank. It owns its arena. */
#ifndef WEFT_COMPILER_PROGRAM_H
#define WEFT_COMPILER_PROGRAM_H

#include "compiler-tools/ir/plan.h"
#include "interpreter/isa/bytecode.h"

typedef struct {
  code_word *code; /* each lane is padded to `lane_words` */
  uint32_t lanes, lane_words;
  uint32_t widest_move; /* in chunks, of which those of packets count twice */
  uint32_t requests;    /* to its proxy, in each pass */
  uint32_t properties;  /* the program_property bits that have been proved of it */
  bool uses[2];         /* some rank touches this rank's input, or output */
} rank_program;

typedef struct {
  arena memory;
  rank_program *ranks;
  place *places; /* by the step that an instruction names */
  uint32_t steps, chunk_cells;
  uint32_t merged_chunks;                                        /* of the plan, in one of the code's */
  uint32_t scratch_chunks, packet_chunks, flag_slots, max_lanes; /* the most that any rank needs */
} program;

#endif
