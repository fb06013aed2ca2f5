/* Walks the steps in order with symbolic values. Finds what each cell holds at the end, reads of what was never
 * written, and the conflicts that the graph must order for all of that to be true in every schedule. */
#ifndef WEFT_VERIFY_DATAFLOW_H
#define WEFT_VERIFY_DATAFLOW_H

#include "compiler-tools/ir/diagnostics.h"
#include "compiler-tools/verify/reach.h"

enum { WEAK_ANY = WEAK_UNFENCED | WEAK_UNDRAINED | WEAK_LOCKSTEP | WEAK_SHARED };

/* One cell of input, if `terms` is 1, or else two values combined. */
typedef struct {
  union {
    struct {
      uint32_t rank, cell;
    };
    struct {
      uint32_t left, right;
    };
  };
  uint32_t terms;         /* saturates */
  uint32_t segment_chunk; /* the least position of a term's chunk within its segment */
  uint64_t fingerprint;
} value;

typedef struct {
  uint32_t value;  /* NONE until written in this call */
  uint32_t writer; /* node */
  uint32_t readers;
  bool is_initial; /* it still holds the rank's own input */
  bool is_first_packet, was_polled;
} cell_state;

/* What the encoder must know of a step's cell: an entry for each source, and one more for the result. */
enum { MARK_RAW_INPUT = 1, MARK_FULL_SUM = 2 };

typedef struct {
  uint8_t *at;
  size_t *first; /* by step */
} step_marks;

static inline const uint8_t *marks_of(const step_marks *marks, const step *s, uint32_t index, uint32_t offset) {
  return marks->at + marks->first[index] + (size_t)offset * (s->sources + 1U);
}

typedef struct {
  VECTOR(value) values;
  cell_state *cells; /* at the end of the last call */
  conflict_list conflicts;
  step_marks marks;
  uint64_t unwritten_reads;
  /* Some user chunk holds, for a while, data of an earlier chunk of the segment, which may be longer. */
  bool borrows_short_chunks;
} dataflow;

/* A destination that overlaps another operand without being the same range, or NULL. */
const operand *overlaps_itself(const graph *g, const step *s);

/* Reports only the `race` of a step with itself. */
status dataflow_run(arena *work, const graph *g, dataflow *flow, diagnostics *out);

#endif
