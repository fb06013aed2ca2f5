/* The parts of the reader of the solver's JSON, which msccl-tools and TACCL write. There, data has an address, which
 * is the same on all ranks. Chunks that share an address are summed. See docs/plans.md. */
#ifndef WEFT_FORMATS_SOLVER_H
#define WEFT_FORMATS_SOLVER_H

#include "compiler-tools/formats/format.h"
#include "compiler-tools/formats/json.h"

/* What a rank has at an address. */
typedef struct {
  uint32_t rank;
  uint32_t input, output; /* the address's chunk in those buffers, or NONE */
  uint32_t scratch;       /* its chunk of scratch, or NONE while it needs none */
  uint32_t own_term;      /* which of the address's chunks the input is, or NONE */
  bool has_received;      /* then its data is no longer that of the input */
  uint32_t terms;         /* the set of the address's chunks that it has, or NONE for none */
} holding;

typedef struct {
  arena memory;
  plan *plan;
  diagnostics *out;
  uint32_t addresses;
  uint32_t most_terms; /* the most chunks that share an address */
  map holding_indices; /* by rank and address */
  VECTOR(holding) holdings;
} solver_reader;

/* Finds or adds a holding. The pointer holds until the next call. */
status solver_holding(solver_reader *reader, uint32_t rank, uint32_t address, holding **found);

/* Reads the ranks, their buffers and the stated result. */
status solver_read_collective(solver_reader *reader, const node *root);
/* Then reads the sends, and gives each rank a lane. */
status solver_read_steps(solver_reader *reader, const node *root);

#endif
