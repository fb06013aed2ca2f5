#include "cli/exporting.h"

#include <stdlib.h>

#include "cli/output.h"
#include "cli/progress.h"

enum { MAX_COPIES = 1024 };

status read_export_options(const arguments *given, export_options *options) {
  uint32_t format = EXPORT_WEFT;
  uint64_t copies = 1;
  *options = (export_options){.as_moves = given->values[FLAG_MOVES] != NULL, .where = NONE, .peer = NONE};

  /* A target implies its format. */
  TRY(flag_choice(given, FLAG_TARGET, peer_names, PEERS, &options->peer));
  uint32_t needed = options->peer == PEER_MSCCLPP ? EXPORT_MSCCLPP_JSON : EXPORT_MSCCL_XML;
  if (options->peer != NONE) format = needed;
  TRY(flag_choice(given, FLAG_TO, export_names, EXPORT_FORMATS, &format));
  TRY(flag_choice(given, FLAG_PLACEMENT, placement_names, PLACEMENTS, &options->where));
  TRY(flag_number(given, FLAG_LANES, 1, MAX_COPIES, &copies));

  if (options->peer != NONE && format != needed)
    return FAIL(ERROR_ARGUMENT, "%s reads only %s", peer_names[options->peer], export_names[needed]);
  if (options->as_moves && format != EXPORT_WEFT) return FAIL(ERROR_ARGUMENT, "--moves is for weft's format");
  options->format = format;
  options->copies = (uint32_t)copies;
  return OK;
}

status print_plan(const arguments *given, const checked_plan *checked, export_options options) {
  char *text;
  size_t size;
  progress_clear();
  check_print(checked, stderr);
  if (!checked->runnable) return FAIL(ERROR_PLAN, "%s cannot run, and so is not written", checked->file);
  status result = export_plan(checked, options, &text, &size);
  if (result == OK) result = print_or_write(given, (bytes){text, size});
  free(text);
  return result;
}
