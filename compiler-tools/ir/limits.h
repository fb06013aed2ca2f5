/* A plan past one of these is refused with a `limit` diagnostic. They are settings, and hold for the text that a thread
 * is checking. What weft makes of a plan may be larger, so elsewhere a setting can only raise them. */
#ifndef WEFT_IR_LIMITS_H
#define WEFT_IR_LIMITS_H

#include "support/common.h"
#include "support/status.h"

/* These two are fixed. */
enum { LIMIT_OPERANDS = 500 /* of one step */, MAX_CHUNK_CELLS = 1 << 12 };

typedef enum {
  LIMIT_FILE_BYTES,
  LIMIT_NESTING,
  LIMIT_RANKS,
  LIMIT_CELLS, /* in all buffers of all ranks */
  LIMIT_STEPS,
  LIMIT_VISITS, /* cells that the operands of all steps cover, and edges; it follows LIMIT_CELLS */
  LIMITS
} limit_id;

/* The limit that holds for the calling thread. */
uint32_t limit_of(limit_id id);

/* Between these two, the calling thread checks a user's text: the settings may also lower the limits, and work is
 * counted. Call the second whatever the first gave. */
status limits_begin(void);
void limits_end(void);

/* Counts the verifier's work, in cells and edges looked at, and fails once that has passed its limit. */
status work_spend(uint64_t units);

#endif
