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
  uint64_t fingerprint;   /* is equal for equal values */
} value;

typedef struct {
  uint32_t value;       /* NONE until written in this call */
  uint32_t writer;      /* the node of its last write, or NONE */
  uint32_t readers;     /* the head of the list of accesses since, or NONE */
  bool is_initial;      /* it still holds the rank's own input */
  bool is_first_packet; /* it holds this call's first packet, for which a poll waits */
  bool was_polled;      /* and a poll has seen that packet */
} cell_state;

/* What the encoder must know of a step's cell to scale an average or a premultiplied sum. Each source has a mark, which
 * says whether it is still raw input, and so has the result, which says whether it is the sum over all ranks. */
enum { MARK_RAW_INPUT = 1, MARK_FULL_SUM = 2 };

typedef struct {
  uint8_t *at;
  size_t *first; /* by step */
} step_marks;

/* Gives each cell of each step its marks, all clear. */
status make_room_for_marks(arena *work, const plan *plan, step_marks *marks);

/* The marks of the cell at `offset` of the step numbered `index`. */
static inline const uint8_t *marks_of(const step_marks *marks, const step *step, uint32_t index, uint32_t offset) {
  return marks->at + marks->first[index] + (size_t)offset * (step->sources + 1U);
}

typedef struct {
  VECTOR(value) values;
  cell_state *cells;       /* at the end of the last call */
  conflict_list conflicts; /* those that the graph does not order without a weak edge */
  step_marks marks;
  uint64_t unwritten_reads;
  /* Some user chunk holds, for a while, data of an earlier chunk of the segment, which may be longer. */
  bool borrows_short_chunks;
} dataflow;

/* A destination that overlaps another operand without being the same range, or NULL. */
const operand *overlaps_itself(const graph *graph, const step *step);

/* Walks all calls of the graph. The result lives in `work`. The only fault that it reports is the `race` of a step with
 * itself. */
status dataflow_run(arena *work, const graph *graph, dataflow *flow, diagnostics *out);

#endif
