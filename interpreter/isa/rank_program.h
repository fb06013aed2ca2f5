/* The bytecode of a whole job is an array of rank_program, by rank. Whoever compiled it owns the memory. */
#ifndef WEFT_INTERPRETER_ISA_RANK_PROGRAM_H
#define WEFT_INTERPRETER_ISA_RANK_PROGRAM_H

#include "interpreter/isa/bytecode.h"
#include "interpreter/isa/properties.h"

enum { USER_BUFFERS = 2 }; /* the input and the output, in that order */

typedef struct {
  code_word *code; /* each lane is padded with zeros to `lane_words` */
  uint32_t lanes, lane_words;
  uint32_t widest_move;    /* in chunks, of which those of packets count twice */
  uint32_t requests;       /* to its proxy, in each pass */
  uint32_t properties;     /* the program_property bits that have been proved of it */
  bool uses_switch;        /* some move of it is MOVE_IN_SWITCH */
  bool uses[USER_BUFFERS]; /* some rank touches that buffer of this rank */
  /* In place, one buffer lies inside the other. The inner one then has no chunks, so each chunk has only one name. */
  uint32_t user_chunks[USER_BUFFERS];
} rank_program;

/* What the operands of all ranks stay within. */
typedef struct {
  uint32_t ranks, steps;
  uint32_t segment_chunks, chunk_cells;
  uint32_t scratch_chunks, packet_chunks, flag_slots;
} code_bounds;

static inline const code_word *lane_code(const rank_program *rank, uint32_t lane_index) {
  return rank->code + (size_t)lane_index * rank->lane_words;
}

#endif
