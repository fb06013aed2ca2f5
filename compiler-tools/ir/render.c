#include "compiler-tools/ir/render.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_QUOTED_BYTES = 160, MAX_TWINS_NAMED = 8, ASCII_DELETE = 0x7f };

void render_text(FILE *stream, const char *text, size_t size) {
  for (size_t i = 0; i < size; i++) {
    unsigned char shown = (unsigned char)text[i];
    if (shown == '\t') shown = ' ';
    if (shown < ' ' || shown == ASCII_DELETE) shown = '?';
    fputc(shown, stream);
  }
}

size_t whole_characters(bytes text, size_t max_size) {
  enum { TAG_BITS = 0xc0, CONTINUATION_TAG = 0x80 };
  size_t size = min_u64(text.size, max_size);
  while (size && size < text.size && (text.at[size] & TAG_BITS) == CONTINUATION_TAG) size--;
  return size;
}

void render_string(FILE *stream, const char *text) { render_text(stream, text, strlen(text)); }

static void render_line(FILE *stream, const char *prefix, const char *text) {
  fputs(prefix, stream);
  render_string(stream, text);
  fputc('\n', stream);
}

/* The text of a line without its indentation, or nothing if there is no such line. */
static bytes source_line(bytes source, uint32_t line) {
  if (!source.size || line == NONE) return (bytes){0};
  const char *at = source.at, *end = source.at + source.size;
  char separator = memchr(at, '\n', source.size) ? '\n' : '\r';
  for (uint32_t skipped = 1; skipped < line; skipped++) {
    const char *line_end = memchr(at, separator, (size_t)(end - at));
    if (!line_end) return (bytes){0};
    at = line_end + 1;
  }

  while (at < end && (*at == ' ' || *at == '\t')) at++;
  const char *stop = at;
  while (stop < end && *stop != '\n' && *stop != '\r') stop++;
  return (bytes){at, (size_t)(stop - at)};
}

/* Quotes a line, unless it would tell nothing: a lone brace, or the start of a file that is mostly one line. */
static void quote(FILE *stream, bytes source, uint32_t line) {
  bytes text = source_line(source, line);
  bool is_most_of_file = text.size > MAX_QUOTED_BYTES && text.size > source.size / 2;
  bool is_lone_brace = text.size == 1 && *text.at == '{';
  if (!text.size || is_most_of_file || is_lone_brace) return;

  size_t shown = whole_characters(text, MAX_QUOTED_BYTES);
  fprintf(stream, "%6u | ", line);
  render_text(stream, text.at, shown);
  fputs(shown < text.size ? " ...\n" : "\n", stream);
}

const char *diagnostic_pointer(const diagnostic *entry, const dialect *words, phrase *storage) {
  if (entry->pointer) return entry->pointer;
  if (!words || !words->pointer || (entry->place.line != NONE && entry->place.rank == NONE)) return NULL;
  *storage = words->pointer(entry->place);
  return storage->text;
}

static void render_twins(FILE *stream, const diagnostic *entry) {
  fprintf(stream, "  note: the same on %u more rank%s:", entry->twins.count, entry->twins.count > 1 ? "s" : "");
  for (uint32_t i = 0; i < min_u32(entry->twins.count, MAX_TWINS_NAMED); i++) {
    fprintf(stream, "%s %u", i ? "," : "", entry->twins.at[i].rank);
    if (entry->twins.at[i].line != NONE) fprintf(stream, " (line %u)", entry->twins.at[i].line);
  }
  fputs(entry->twins.count > MAX_TWINS_NAMED ? ", ...\n" : "\n", stream);
}

static void render_one(FILE *stream, const diagnostic *entry, const dialect *words, const char *file, bytes source) {
  phrase storage;
  const char *pointer = diagnostic_pointer(entry, words, &storage);
  render_string(stream, file);
  if (entry->place.line != NONE) fprintf(stream, ":%u", entry->place.line);
  if (pointer && *pointer) fprintf(stream, ":%s", pointer);
  fprintf(stream, ": %s: %s: ", entry->severity == SEVERITY_ERROR ? "error" : "warning", fault_names[entry->kind]);
  render_line(stream, "", entry->message);

  if (!entry->remarks.count) quote(stream, source, entry->place.line);
  VECTOR_EACH (remark, entry->remarks) {
    quote(stream, source, remark->place.line);
    if (words && words->pointer && remark->place.rank != NONE)
      render_line(stream, "    at | ", words->pointer(remark->place).text);
    render_line(stream, "       | ", remark->text);
  }

  if (entry->twins.count) render_twins(stream, entry);
  if (entry->repeats)
    fprintf(stream, "  note: this spoils %" PRIu64 " more chunk%s\n", entry->repeats, entry->repeats > 1 ? "s" : "");
  if (entry->help) render_line(stream, "  help: ", entry->help);
}

void render_diagnostics(FILE *stream, const diagnostics *list, const dialect *words, const char *file, bytes source) {
  VECTOR_EACH (entry, list->list) render_one(stream, entry, words, file, source);
  for (fault_kind kind = 0; kind < DIAGNOSTIC_KINDS; kind++) {
    uint64_t more = list->left_out[SEVERITY_ERROR][kind] + list->left_out[SEVERITY_WARNING][kind];
    if (!more) continue;
    render_string(stream, file);
    fprintf(stream, ": note: at least %" PRIu64 " more of kind %s\n", more, fault_names[kind]);
  }
}

status fail_with_diagnostics(const diagnostics *list, const dialect *words, const char *file, bytes source) {
  char text[ERROR_MESSAGE_BYTES] = "";
  FILE *stream = list->out_of_memory ? NULL : fmemopen(text, sizeof text - 1, "w");
  if (!stream) return FAIL(ERROR_MEMORY, "out of memory for diagnostics");
  render_diagnostics(stream, list, words, file, source);
  fclose(stream);

  /* An error's message does not end with a newline. */
  return FAIL(ERROR_PLAN, "%.*s", (int)strlen(text) - 1, text);
}
