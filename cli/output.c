#include "cli/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/progress.h"
#include "compiler-tools/export/export.h"
#include "compiler-tools/ir/render.h"

void print_error(void) {
  const char *message = error_message();
  progress_clear();
  if (!*message) return;
  fflush(stdout);
  fputs("weft: ", stderr);
  render_text(stderr, message, strlen(message));
  fputc('\n', stderr);
}

void print_text(const char *text) { render_text(stdout, text, strlen(text)); }

status print_json(json_t *object) {
  if (!object) return FAIL(ERROR_MEMORY, "out of memory for JSON");
  json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
  json_decref(object);
  putchar('\n');
  return OK;
}

phrase size_text(uint64_t size) {
  static const char *const units[] = {"", "K", "M", "G"};
  size_t unit = 0;
  for (; size && size % 1024 == 0 && unit + 1 < COUNT_OF(units); unit++) size /= 1024;
  return phrase_of("%" PRIu64 "%s", size, units[unit]);
}

status print_or_write(const arguments *given, bytes text) {
  const char *path = given->values[FLAG_OUTPUT];
  progress_clear();
  if (path && strcmp(path, "-") != 0) return file_write(path, &text, 1);
  fwrite(text.at, 1, text.size, stdout);
  return OK;
}

status read_export_options(const arguments *given, export_options *options) {
  uint32_t format = EXPORT_WEFT;
  uint64_t copies = 1;
  *options = (export_options){.as_moves = given->values[FLAG_MOVES] != NULL, .where = NONE, .peer = NONE};
  TRY(flag_choice(given, FLAG_TARGET, peer_names, PEERS, &options->peer));
  uint32_t needed = options->peer == PEER_MSCCLPP ? EXPORT_MSCCLPP_JSON : EXPORT_MSCCL_XML;
  if (options->peer != NONE) format = needed;
  TRY(flag_choice(given, FLAG_TO, export_names, EXPORT_FORMATS, &format));
  TRY(flag_choice(given, FLAG_PLACEMENT, placement_names, PLACEMENTS, &options->where));
  TRY(flag_number(given, FLAG_LANES, 1, 1024, &copies));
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
