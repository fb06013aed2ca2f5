/* Happens-before in a plan in offsets. Each node of its graph stands for a copy on every rank. A path orders two copies
 * only if the offsets of its edges add up to the offset between them, so two copies of one node are never ordered. */
#ifndef WEFT_VERIFY_OFFSET_REACH_H
#define WEFT_VERIFY_OFFSET_REACH_H

#include "compiler-tools/verify/reach.h"

/* What each lane has waited for, up to some node. Zero it and set the graph. Free its arena at the end. */
typedef struct {
  const graph *graph;
  arena memory;
  map latest;         /* by the two sequences that an edge joins and its offset, the latest node that one starts at */
  uint32_t next_node; /* the first whose edges are not yet in the map */
} wait_log;

/* Whether a conflict is ordered by its lanes and at most one edge between them, which has no weakness. So false means
 * "not known". The conflicts must come in the order of their later nodes. */
status wait_log_orders(wait_log *log, const conflict *conflict, bool *is_ordered);

/* Does what reach_remove_ordered does, by a search for each conflict. Gives ERROR_LIMIT if those take too long. */
status offset_reach_remove_ordered(const graph *graph, conflict_list *conflicts, uint8_t refused);

#endif
