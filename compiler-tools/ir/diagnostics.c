#include "compiler-tools/ir/diagnostics.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *const fault_names[FAULT_NONE] = {"syntax",   "bounds", "limit",         "unmatched",
                                             "deadlock", "race",   "uninitialized", "postcondition"};

static const char *keep_text(diagnostics *out, const char *text) {
  const char *copy = arena_print(&out->memory, "%s", text);
  out->out_of_memory |= !copy;
  return copy ? copy : "";
}

static bool already_listed(const diagnostics *out, place where, const char *message) {
  VECTOR_EACH (entry, out->list)
    if (memcmp(&entry->place, &where, sizeof where) == 0 && strcmp(entry->message, message) == 0) return true;
  return false;
}

diagnostic *report(diagnostics *out, severity level, fault_kind kind, place where, const char *format, ...) {
  if (out->reported[level][kind] >= DIAGNOSTICS_KEPT) {
    out->reported[level][kind]++;
    return NULL;
  }
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (already_listed(out, where, message)) return NULL;
  out->reported[level][kind]++;
  diagnostic entry = {.severity = level, .kind = kind, .place = where, .message = keep_text(out, message)};
  if (VECTOR_PUSH(&out->memory, out->list, entry) == OK) return &out->list.at[out->list.count - 1];
  out->out_of_memory = true;
  return NULL;
}

void add_remark(diagnostics *out, diagnostic *entry, place where, const char *text) {
  if (!entry) return;
  remark added = {where, keep_text(out, text)};
  if (VECTOR_PUSH(&out->memory, entry->remarks, added) != OK) out->out_of_memory = true;
}

void add_help(diagnostics *out, diagnostic *entry, const char *text) {
  if (entry && text) entry->help = keep_text(out, text);
}

void add_pointer(diagnostics *out, diagnostic *entry, const char *text) {
  if (entry) entry->pointer = keep_text(out, text);
}

fault_kind first_fault(const diagnostics *out, severity level) {
  fault_kind kind = 0;
  while (kind < FAULT_NONE && !out->reported[level][kind]) kind++;
  return kind;
}

static bool stands_before(const diagnostic *a, const diagnostic *b) {
  return a->severity != b->severity ? a->severity < b->severity : a->kind < b->kind;
}

void diagnostics_settle(diagnostics *out) {
  fault_kind verdict = first_fault(out, SEVERITY_ERROR);
  uint32_t kept = 0;
  for (uint32_t i = 0; i < out->list.count; i++) {
    diagnostic entry = out->list.at[i];
    if (verdict != FAULT_NONE && (entry.severity != SEVERITY_ERROR || entry.kind != verdict)) continue;
    uint32_t at = kept++;
    for (; at > 0 && stands_before(&entry, &out->list.at[at - 1]); at--) out->list.at[at] = out->list.at[at - 1];
    out->list.at[at] = entry;
  }
  out->list.count = kept;
  if (verdict == FAULT_NONE) return;
  uint64_t errors = out->reported[SEVERITY_ERROR][verdict];
  memset(out->reported, 0, sizeof out->reported);
  out->reported[SEVERITY_ERROR][verdict] = errors;
}

void diagnostics_soften(diagnostics *out) {
  VECTOR_EACH (entry, out->list) entry->severity = SEVERITY_WARNING;
  for (fault_kind kind = 0; kind < FAULT_NONE; kind++) {
    out->reported[SEVERITY_WARNING][kind] += out->reported[SEVERITY_ERROR][kind];
    out->reported[SEVERITY_ERROR][kind] = 0;
  }
}

void diagnostics_adopt(diagnostics *out, const diagnostics *from, const char *condition) {
  out->out_of_memory |= from->out_of_memory;
  fault_kind kind = first_fault(from, SEVERITY_ERROR);
  VECTOR_EACH (entry, from->list) {
    if (entry->severity != SEVERITY_ERROR || entry->kind != kind) continue;
    diagnostic *copy = report_warning(out, kind, entry->place, "%s: %s", condition, entry->message);
    VECTOR_EACH (r, entry->remarks) add_remark(out, copy, r->place, r->text);
    add_help(out, copy, "weft runs the plan safely; other runtimes may not");
    return;
  }
}

void diagnostics_free(diagnostics *out) {
  arena_free(&out->memory);
  *out = (diagnostics){0};
}
