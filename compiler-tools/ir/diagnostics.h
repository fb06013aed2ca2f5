/* What is wrong with a plan, and where. Reporting never fails: running out of memory is remembered in the list. */
#ifndef WEFT_IR_DIAGNOSTICS_H
#define WEFT_IR_DIAGNOSTICS_H

#include "compiler-tools/ir/place.h"
#include "support/arena.h"

/* In order of precedence: a plan's verdict is the first kind that it has. */
typedef enum {
  FAULT_SYNTAX,
  FAULT_BOUNDS,
  FAULT_LIMIT,
  FAULT_UNMATCHED,
  FAULT_DEADLOCK,
  FAULT_RACE,
  FAULT_UNINITIALIZED,
  FAULT_POSTCONDITION,
  FAULT_NONE
} fault_kind;

extern const char *const fault_names[FAULT_NONE];

typedef enum { SEVERITY_ERROR, SEVERITY_WARNING } severity;

typedef struct {
  place place;
  const char *text;
} remark;

typedef struct {
  severity severity;
  fault_kind kind;
  place place;
  const char *pointer; /* set where it says more than the place does */
  const char *message, *help;
  VECTOR(remark) remarks;
} diagnostic;

/* The list keeps this many of each severity and kind, and counts the rest. */
enum { DIAGNOSTICS_KEPT = 10 };

typedef struct {
  arena memory;
  VECTOR(diagnostic) list;
  uint64_t reported[2][FAULT_NONE];
  bool out_of_memory;
} diagnostics;

/* Each returns the new entry, which holds until the next report, or NULL if it was not kept. */
diagnostic *report(diagnostics *out, severity level, fault_kind kind, place where, const char *format, ...)
    PRINTF_LIKE(5);
#define report_error(out, ...) report(out, SEVERITY_ERROR, __VA_ARGS__)
#define report_warning(out, ...) report(out, SEVERITY_WARNING, __VA_ARGS__)

/* These accept NULL for `entry`. */
void add_remark(diagnostics *out, diagnostic *entry, place where, const char *text);
void add_help(diagnostics *out, diagnostic *entry, const char *text);
void add_pointer(diagnostics *out, diagnostic *entry, const char *text);

fault_kind first_fault(const diagnostics *out, severity level);
static inline bool has_errors(const diagnostics *out) { return first_fault(out, SEVERITY_ERROR) != FAULT_NONE; }

/* Keeps only the errors of the first kind, since later kinds often follow from them, and puts errors first. */
void diagnostics_settle(diagnostics *out);
/* Turns every error into a warning. */
void diagnostics_soften(diagnostics *out);
/* Copies the first error of `from` as a warning whose message begins with `condition`. */
void diagnostics_adopt(diagnostics *out, const diagnostics *from, const char *condition);
void diagnostics_free(diagnostics *out);

#endif
