/* The table that `weft tune` writes and selection reads. See docs/tuning.md for its format. */
#ifndef WEFT_RUNTIME_SELECT_TUNING_H
#define WEFT_RUNTIME_SELECT_TUNING_H

#include "compiler-tools/generate/generate.h"
#include "compiler-tools/target.h"
#include "support/file.h"

extern const char *const protocol_names[PROTOCOLS + 1]; /* the last is "auto" */

typedef struct {
  const char *device; /* the kind of device that was measured */
  collective collective;
  uint32_t ranks;
  uint64_t min_bytes, max_bytes; /* as plans state their ranges */
  algorithm algorithm;           /* ALGORITHM_COUNT for a plan of the user's */
  uint64_t plan;                 /* that plan's fingerprint */
  protocol protocol;
  double microseconds;
} tuning_entry;

typedef struct {
  arena memory;
  uint64_t fingerprint;
  VECTOR(tuning_entry) entries;
} tuning_table;

/* Adds the entries of a file. Free the table's arena whatever the status. */
status tuning_read(const char *path, tuning_table *table);
status tuning_parse(const char *path, bytes text, tuning_table *table);
/* Gives the text of the table's file. It lives in the table's arena. */
status tuning_text(tuning_table *table, bytes *text);

/* The first entry that covers a call, or NULL. */
const tuning_entry *tuning_find(const tuning_table *table, const char *device_kind, collective kind, uint32_t ranks,
                                uint64_t size);

#endif
