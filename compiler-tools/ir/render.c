#include "compiler-tools/ir/render.h"

#include <inttypes.h>
#include <string.h>

enum { QUOTED_BYTES = 160 };

void render_text(FILE *stream, const char *text, size_t size) {
  for (size_t i = 0; i < size; i++) {
    unsigned char c = (unsigned char)text[i];
    fputc(c == '\t' ? ' ' : c < ' ' || c == 0x7f ? '?' : c, stream);
  }
}

static void render_line(FILE *stream, const char *prefix, const char *text) {
  fputs(prefix, stream);
  render_text(stream, text, strlen(text));
  fputc('\n', stream);
}

static bytes source_line(bytes source, uint32_t line) {
  if (!source.size || line == NONE) return (bytes){0};
  const char *at = source.at, *end = source.at + source.size;
  for (uint32_t n = 1; n < line; n++) {
    at = memchr(at, '\n', (size_t)(end - at));
    if (!at++) return (bytes){0};
  }
  while (at < end && (*at == ' ' || *at == '\t')) at++;
  const char *stop = at;
  while (stop < end && *stop != '\n' && *stop != '\r') stop++;
  return (bytes){at, (size_t)(stop - at)};
}

static void quote(FILE *stream, bytes source, uint32_t line) {
  bytes text = source_line(source, line);
  if (!text.size) return;
  size_t shown = min_u64(text.size, QUOTED_BYTES);
  while (shown && shown < text.size && (text.at[shown] & 0xc0) == 0x80) shown--;
  fprintf(stream, "%6u | ", line);
  render_text(stream, text.at, shown);
  fputs(shown < text.size ? " ...\n" : "\n", stream);
}

const char *diagnostic_pointer(const diagnostic *entry, const dialect *words, phrase *storage) {
  if (entry->pointer) return entry->pointer;
  if (!words || !words->pointer || entry->place.line != NONE) return NULL;
  *storage = words->pointer(entry->place);
  return storage->text;
}

static void render_one(FILE *stream, const diagnostic *entry, const dialect *words, const char *file, bytes source) {
  phrase storage;
  const char *pointer = diagnostic_pointer(entry, words, &storage);
  render_text(stream, file, strlen(file));
  if (entry->place.line != NONE) fprintf(stream, ":%u", entry->place.line);
  if (pointer && *pointer) fprintf(stream, ":%s", pointer);
  fprintf(stream, ": %s: %s: ", entry->severity == SEVERITY_ERROR ? "error" : "warning", fault_names[entry->kind]);
  render_line(stream, "", entry->message);
  if (!entry->remarks.count) quote(stream, source, entry->place.line);
  VECTOR_EACH (r, entry->remarks) {
    quote(stream, source, r->place.line);
    if (words && words->pointer && r->place.rank != NONE)
      render_line(stream, "    at | ", words->pointer(r->place).text);
    render_line(stream, "       | ", r->text);
  }
  if (entry->help) render_line(stream, "  help: ", entry->help);
}

void render_diagnostics(FILE *stream, const diagnostics *list, const dialect *words, const char *file, bytes source) {
  uint64_t reported = 0;
  for (fault_kind kind = 0; kind < FAULT_NONE; kind++)
    reported += list->reported[SEVERITY_ERROR][kind] + list->reported[SEVERITY_WARNING][kind];
  VECTOR_EACH (entry, list->list) render_one(stream, entry, words, file, source);
  if (reported <= list->list.count) return;
  render_text(stream, file, strlen(file));
  fprintf(stream, ": note: %" PRIu64 " more of the same kind\n", reported - list->list.count);
}
