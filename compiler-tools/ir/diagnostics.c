#include "compiler-tools/ir/diagnostics.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *const fault_names[DIAGNOSTIC_KINDS] = {
    "syntax",        "bounds", "limit",  "unmatched", "deadlock", "race",          "uninitialized",
    "postcondition", "",       "target", "spelling",  "unused",   "needless-wait", "rounding"};

static const char *keep_text(diagnostics *out, const char *text) {
  const char *copy = arena_print(&out->memory, "%s", text);
  out->out_of_memory |= !copy;
  return copy ? copy : "";
}

static uint64_t shape_of(const char *message) {
  uint64_t shape = 0;
  for (; *message; message++)
    if (*message < '0' || *message > '9') shape = shape * 131 + (unsigned char)*message;
  return shape;
}

static bool is_news(diagnostics *out, place where, const char *message) {
  uint32_t *heard;
  if (map_slot(&out->memory, &out->heard, hash_bytes((const char *)&where, sizeof where),
               hash_bytes(message, strlen(message)), &heard) != OK)
    return out->out_of_memory = true;
  bool is_new = *heard == NONE;
  *heard = 0;
  return is_new;
}

static bool same_place(place a, place b) { return memcmp(&a, &b, sizeof a) == 0; }

/* One step spoils many chunks. A fault in a plan's pattern stands at one lane and step of many ranks. */
static bool fold(diagnostics *out, diagnostic *into, const diagnostic *added) {
  place a = into->place, b = added->place;
  bool met = same_place(a, b), rank_met = a.rank == b.rank;
  if (into->severity != added->severity || into->kind != added->kind) return false;
  VECTOR_EACH (twin, into->twins) met |= same_place(*twin, b), rank_met |= twin->rank == b.rank;
  if (met && (into->kind == FAULT_UNINITIALIZED || into->kind == FAULT_POSTCONDITION) &&
      (b.step != NONE || into->shape == added->shape))
    return ++into->repeats;
  if (rank_met || into->shape != added->shape || a.rank == NONE || b.rank == NONE || a.lane != b.lane ||
      a.inner != b.inner || (a.lane != NONE && a.step != b.step))
    return false;
  out->out_of_memory |= VECTOR_PUSH(&out->memory, into->twins, b) != OK;
  return true;
}

diagnostic *report(diagnostics *out, severity level, fault_kind kind, place where, const char *format, ...) {
  char message[1024];
  if (out->only_counts) return out->reported[level][kind]++, NULL;
  if (has_heard_enough(out, level, kind)) return out->left_out[level][kind]++, NULL;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (!is_news(out, where, message)) return NULL;
  out->reported[level][kind]++;
  diagnostic added = {.severity = level, .kind = kind, .place = where, .shape = shape_of(message)};
  uint32_t alike = 0;
  VECTOR_EACH (entry, out->list) {
    if (fold(out, entry, &added)) return NULL;
    alike += entry->severity == level && entry->kind == kind;
  }
  if (alike >= (level == SEVERITY_ERROR ? ERRORS_KEPT : WARNINGS_KEPT)) return out->left_out[level][kind]++, NULL;
  added.message = keep_text(out, message);
  if (VECTOR_PUSH(&out->memory, out->list, added) == OK) return &out->list.at[out->list.count - 1];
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

/* A reader goes on with zero in place of a bad value, which can only mislead it about that step, if it was a step's. */
static bool may_follow(const diagnostics *out, const diagnostic *entry) {
  if (entry->kind > FAULT_NONE) return false;
  if (entry->severity == SEVERITY_WARNING) return has_errors(out);
  VECTOR_EACH (cause, out->list) {
    if (cause->severity != SEVERITY_ERROR || cause->kind >= entry->kind || cause->kind > FAULT_LIMIT) continue;
    if (cause->place.step == NONE || (cause->place.step == entry->place.step && cause->place.lane == entry->place.lane))
      return true;
  }
  return false;
}

void diagnostics_settle(diagnostics *out) {
  for (uint32_t i = 1; i < out->list.count; i++) {
    diagnostic entry = out->list.at[i];
    uint32_t at = i;
    for (; at > 0 && stands_before(&entry, &out->list.at[at - 1]); at--) out->list.at[at] = out->list.at[at - 1];
    out->list.at[at] = entry;
  }
  for (uint32_t i = out->list.count; i--;) {
    diagnostic *entry = &out->list.at[i];
    if (!may_follow(out, entry)) continue;
    out->left_out[entry->severity][entry->kind] = 0;
    memmove(entry, entry + 1, (--out->list.count - i) * sizeof *entry);
  }
}

void diagnostics_soften(diagnostics *out) {
  VECTOR_EACH (entry, out->list) entry->severity = SEVERITY_WARNING;
  for (fault_kind kind = 0; kind < FAULT_NONE; kind++) {
    out->reported[SEVERITY_WARNING][kind] += out->reported[SEVERITY_ERROR][kind];
    out->reported[SEVERITY_ERROR][kind] = 0;
  }
}

diagnostic *diagnostics_adopt(diagnostics *out, severity level, fault_kind kind, const diagnostics *from,
                              const char *condition) {
  out->out_of_memory |= from->out_of_memory;
  VECTOR_EACH (entry, from->list) {
    if (entry->severity != SEVERITY_ERROR || entry->kind != first_fault(from, SEVERITY_ERROR)) continue;
    diagnostic *copy =
        report(out, level, kind == FAULT_NONE ? entry->kind : kind, entry->place, "%s: %s", condition, entry->message);
    VECTOR_EACH (r, entry->remarks) add_remark(out, copy, r->place, r->text);
    return copy;
  }
  return NULL;
}

void diagnostics_free(diagnostics *out) {
  arena_free(&out->memory);
  *out = (diagnostics){0};
}
