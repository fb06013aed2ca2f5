/* How `convert` and `generate` write a plan. */
#ifndef WEFT_CLI_EXPORTING_H
#define WEFT_CLI_EXPORTING_H

#include "cli/arguments.h"
#include "compiler-tools/export/export.h"

#define EXPORT_FLAGS                                                                                                   \
  (TAKES(FLAG_TO) | TAKES(FLAG_TARGET) | TAKES(FLAG_MOVES) | TAKES(FLAG_PLACEMENT) | TAKES(FLAG_LANES) |               \
   TAKES(FLAG_OUTPUT))
status read_export_options(const arguments *given, export_options *options);
/* Prints its diagnostics, and then prints or writes the plan. */
status print_plan(const arguments *given, const checked_plan *checked, export_options options);

#endif
