/* Pairs the k-th send on a link with its k-th receive, and counts signals against waits. */
#ifndef WEFT_VERIFY_MATCH_H
#define WEFT_VERIFY_MATCH_H

#include "compiler-tools/ir/diagnostics.h"
#include "compiler-tools/ir/plan.h"

/* Gives each message its place and an edge. Marks, in `halted`, the lanes that an `unmatched` fault concerns; the moves
 * of a faulty link are left with no cells. */
status match(arena *work, plan *plan, bool *halted, diagnostics *out);

#endif
