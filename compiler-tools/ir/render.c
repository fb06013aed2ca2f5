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

void render_string(FILE *stream, const char *text) { render_text(stream, text, strlen(text)); }

static void render_line(FILE *stream, const char *prefix, const char *text) {
  fputs(prefix, stream);
  render_string(stream, text);
  fputc('\n', stream);
}

static bytes source_line(bytes source, uint32_t line) {
  if (!source.size || line == NONE) return (bytes){0};
  const char *at = source.at, *end = source.at + source.size;
  char separator = memchr(at, '\n', source.size) ? '\n' : '\r';
  for (uint32_t n = 1; n < line; n++, at++)
    if (!(at = memchr(at, separator, (size_t)(end - at)))) return (bytes){0};
  while (at < end && (*at == ' ' || *at == '\t')) at++;
  const char *stop = at;
  while (stop < end && *stop != '\n' && *stop != '\r') stop++;
  return (bytes){at, (size_t)(stop - at)};
}

static void quote(FILE *stream, bytes source, uint32_t line) {
  bytes text = source_line(source, line);
  if (!text.size || (text.size > QUOTED_BYTES && text.size > source.size / 2) || (text.size == 1 && *text.at == '{'))
    return;
  size_t shown = min_u64(text.size, QUOTED_BYTES);
  while (shown && shown < text.size && (text.at[shown] & 0xc0) == 0x80) shown--;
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

static void render_folded(FILE *stream, const diagnostic *entry) {
  enum { MAX_NAMED = 8 };
  if (entry->twins.count)
    fprintf(stream, "  note: the same on %u more rank%s:", entry->twins.count, entry->twins.count > 1 ? "s" : "");
  for (uint32_t i = 0; i < min_u32(entry->twins.count, MAX_NAMED); i++) {
    fprintf(stream, "%s %u", i ? "," : "", entry->twins.at[i].rank);
    if (entry->twins.at[i].line != NONE) fprintf(stream, " (line %u)", entry->twins.at[i].line);
  }
  if (entry->twins.count) fputs(entry->twins.count > MAX_NAMED ? ", ...\n" : "\n", stream);
  if (entry->repeats)
    fprintf(stream, "  note: this spoils %" PRIu64 " more chunk%s\n", entry->repeats, entry->repeats > 1 ? "s" : "");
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
  render_folded(stream, entry);
  if (entry->help) render_line(stream, "  help: ", entry->help);
}

void render_diagnostics(FILE *stream, const diagnostics *list, const dialect *words, const char *file, bytes source) {
  VECTOR_EACH (entry, list->list) render_one(stream, entry, words, file, source);
  for (fault_kind kind = 0; kind < DIAGNOSTIC_KINDS; kind++) {
    uint64_t more = list->left_out[SEVERITY_ERROR][kind] + list->left_out[SEVERITY_WARNING][kind];
    if (!more) continue;
    render_text(stream, file, strlen(file));
    fprintf(stream, ": note: at least %" PRIu64 " more of kind %s\n", more, fault_names[kind]);
  }
}

status fail_with_diagnostics(const diagnostics *list, const dialect *words, const char *file, bytes source) {
  char text[ERROR_MESSAGE_BYTES] = "";
  FILE *stream = list->out_of_memory ? NULL : fmemopen(text, sizeof text - 1, "w");
  if (!stream) return FAIL(ERROR_MEMORY, "out of memory for diagnostics");
  render_diagnostics(stream, list, words, file, source);
  fclose(stream);
  return FAIL(ERROR_PLAN, "%.*s", (int)strlen(text) - 1, text);
}
