/* Finds `unmatched` faults. If there are none, each message gets a place at its receiver and an edge from its send. */
#ifndef WEFT_VERIFY_MATCH_H
#define WEFT_VERIFY_MATCH_H

#include "compiler-tools/ir/diagnostics.h"
#include "compiler-tools/ir/plan.h"

status match(arena *work, plan *p, diagnostics *out);

#endif
