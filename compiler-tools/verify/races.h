/* Reports the conflicts that only weak edges order as warnings, and those that nothing orders as errors. */
#ifndef WEFT_VERIFY_RACES_H
#define WEFT_VERIFY_RACES_H

#include "compiler-tools/verify/dataflow.h"

/* With `strict`, all are errors. */
status report_races(arena *work, const graph *g, const conflict_list *unordered, bool strict, diagnostics *out);

#endif
