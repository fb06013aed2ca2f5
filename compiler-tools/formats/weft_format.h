/* The parts of the reader of weft's own format, and the names that its writer shares. See docs/format.md. */
#ifndef WEFT_FORMATS_WEFT_FORMAT_H
#define WEFT_FORMATS_WEFT_FORMAT_H

#include "compiler-tools/formats/format.h"
#include "compiler-tools/formats/json.h"

extern const char *const weft_agent_names[3], *const weft_combiner_names[3], *const weft_call_names[3];
/* By a step's SWITCH_* bits, less one. */
extern const char *const weft_switch_names[3];
extern const dialect weft_move_words, weft_lane_words;

typedef struct {
  arena memory;
  plan *plan;
  diagnostics *out;
  map links;
} weft_reader;

/* Reads "from", "to" and "count" into a step and its operands. `rank` is that of the step's lane, or NONE outside
 * lanes, where there are no packets or messages. */
status weft_read_operands(weft_reader *reader, const node *move, uint32_t rank, step *step, operand *operands);

/* The rank that carries out a move with no "on": that of its sources, or if they differ, of its first destination. */
uint32_t weft_usual_rank(const operand *operands, uint32_t sources);

/* These read the body of a plan whose header is complete. */
status weft_read_moves(weft_reader *reader, node_stream *moves);
status weft_read_lanes(weft_reader *reader, const node *root, node_stream *lanes);

#endif
