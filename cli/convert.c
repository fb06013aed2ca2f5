#include "cli/command.h"
#include "cli/exporting.h"
#include "cli/output.h"
#include "cli/progress.h"

static status convert(const arguments *given) {
  checked_plan checked;
  export_options options;
  if (given->operand_count != 1 || (!given->values[FLAG_TO] && !given->values[FLAG_TARGET]))
    return FAIL(ERROR_ARGUMENT, "name one plan, and give --to");
  TRY(read_export_options(given, &options));
  progress_show();
  status result = check_file(given->operands[0], &checked);
  if (result == OK) result = print_plan(given, &checked, options);
  check_free(&checked);
  return result;
}

const command convert_command = {
    .name = "convert",
    .operands = "PLAN",
    .summary = "Write a plan in another format.",
    .flags = EXPORT_FLAGS,
    .run = convert,
};
