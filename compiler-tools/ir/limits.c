#include "compiler-tools/ir/limits.h"

#include <inttypes.h>

#include "support/parse.h"
#include "support/settings.h"

enum { VISITS_OF_A_CELL = 4 };

/* The setting of each limit, and the most that it may be. The ceilings are those of the parsers, and of 32-bit
 * indices. */
static const struct {
  setting_id setting;
  uint32_t ceiling;
} table[LIMIT_VISITS] = {
    [LIMIT_FILE_BYTES] = {SETTING_MAX_FILE_BYTES, INT32_MAX},
    [LIMIT_NESTING] = {SETTING_MAX_NESTING, 250},
    [LIMIT_RANKS] = {SETTING_MAX_RANKS, 1 << 20},
    [LIMIT_CELLS] = {SETTING_MAX_CHUNKS, 1 << 27},
    [LIMIT_STEPS] = {SETTING_MAX_STEPS, 1 << 26},
};

static _Thread_local struct {
  uint32_t values[LIMITS]; /* all 0 until they are read */
  uint64_t work, max_work; /* the latter is 0 for no limit */
} own;

/* A setting that cannot be read leaves its limit at the default, and gives an error. */
static status read_limits(bool may_lower) {
  status result = OK;
  for (limit_id id = 0; id < LIMIT_VISITS; id++) {
    uint64_t usual = 0;
    parse_number("", settings[table[id].setting].fallback, 1, table[id].ceiling, &usual);

    uint64_t set = usual;
    if (may_lower || setting_is_given(table[id].setting)) {
      status read = setting_number(table[id].setting, 1, table[id].ceiling, &set);
      if (read != OK) {
        result = read;
        set = usual;
      }
    }
    own.values[id] = (uint32_t)(may_lower ? set : max_u64(set, usual));
  }

  own.values[LIMIT_VISITS] = VISITS_OF_A_CELL * own.values[LIMIT_CELLS];
  return result;
}

uint32_t limit_of(limit_id id) {
  if (!own.values[id]) read_limits(false);
  return own.values[id];
}

status limits_begin(void) {
  own.work = 0;
  TRY(read_limits(true));
  return setting_number(SETTING_MAX_WORK, 1, INT64_MAX, &own.max_work);
}

void limits_end(void) { own = (__typeof__(own)){0}; }

status work_spend(uint64_t units) {
  own.work += units;
  if (!own.max_work || own.work <= own.max_work) return OK;
  return FAIL(ERROR_LIMIT, "verifying the plan passes the limit of %" PRIu64 " units of work", own.max_work);
}
