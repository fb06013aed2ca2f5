#include "cli/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/progress.h"
#include "compiler-tools/ir/render.h"

void print_error(void) {
  const char *message = error_message();
  progress_clear();
  if (!*message) return;
  fflush(stdout);
  fputs("weft: ", stderr);
  for (;;) {
    size_t length = strcspn(message, "\n");
    render_text(stderr, message, length);
    fputc('\n', stderr);
    if (message[length] != '\n') return;
    message += length + 1;
  }
}

void print_text(const char *text) { render_string(stdout, text); }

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

static const char STANDARD_OUTPUT[] = "/dev/stdout";

const char *output_path(const arguments *given) {
  const char *path = given->values[FLAG_OUTPUT];
  return path && strcmp(path, "-") != 0 ? path : STANDARD_OUTPUT;
}

bool output_is_standard(const arguments *given) {
  const char *path = output_path(given);
  return path == STANDARD_OUTPUT || file_is_standard_output(path);
}

status print_or_write(const arguments *given, bytes text) {
  const char *path = output_path(given);
  progress_clear();
  if (path != STANDARD_OUTPUT) return file_write(path, &text, 1);

  /* `main` reports a failure to write to standard output. */
  fwrite(text.at, 1, text.size, stdout);
  return OK;
}

status print_or_write_drawing(const arguments *given, status (*draw)(const void *subject, FILE *stream),
                              const void *subject) {
  char *text = NULL;
  size_t size;
  FILE *stream = open_memstream(&text, &size);
  if (!stream) return FAIL(ERROR_MEMORY, "out of memory for a picture");

  status result = draw(subject, stream);
  bool has_failed = ferror(stream);
  if (fclose(stream) != 0 || has_failed) result = FAIL(ERROR_MEMORY, "out of memory for a picture");

  if (result == OK) result = print_or_write(given, (bytes){text, size});
  free(text);
  return result;
}
