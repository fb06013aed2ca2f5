/* Reports the conflicts that the graph does not order. */
#ifndef WEFT_VERIFY_RACES_H
#define WEFT_VERIFY_RACES_H

#include "compiler-tools/verify/verify.h"

/* `unordered` are those that are not ordered without a weak edge. Unless the options are strict, one that a weak edge
 * orders is a warning. `suspect` marks, by step, those that cannot run and are ignored; the steps that race are
 * added. */
status report_races(arena *work, const graph *graph, const conflict_list *unordered, verify_options options,
                    bool *suspect, diagnostics *out);

#endif
