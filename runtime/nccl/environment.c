/* Turns NCCL's variables and configuration into weft's settings. They only replace defaults, so a variable of weft's
 * own outranks them. Where a setting is adopted more than once, the last value stands. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/health/dump_format.h"
#include "runtime/nccl/layer.h"
#include "support/parse.h"
#include "support/settings.h"

enum { MAX_NUMBER_BYTES = 32, MAX_PATTERNS_BYTES = 1024 };

/* Written once, under the pthread_once of environment_adopt. */
static bool wants_warnings;

/* Returns NULL for a variable that is unset or empty. */
static const char *variable_value(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

/* Letter case does not matter. */
static bool variable_is(const char *name, const char *expected) {
  const char *value = variable_value(name);
  return value && same_name(value, expected);
}

static void adopt_number(setting_id id, const char *name) {
  /* An adopted value must last, and the program may change its environment. */
  static char copies[SETTING_COUNT][MAX_NUMBER_BYTES];

  const char *value = variable_value(name);
  if (!value || *value == '-') return; /* a negative number is NCCL's way to say "unset" */

  snprintf(copies[id], sizeof copies[id], "%s", value);
  setting_adopt(id, name, copies[id]);
}

/* Translates one of NCCL's lists into weft's patterns. The list holds prefixes of names, each perhaps with a port after
 * a colon. A leading ^ excludes them, and a leading = makes them whole names. So "^mlx5:1,ib" gives "^mlx5*:1,^ib*,*".
 */
static void write_patterns(FILE *out, const char *list) {
  bool excludes = *list == '^';
  if (excludes) list++;
  bool is_exact = *list == '=';
  if (is_exact) list++;

  while (*list) {
    int entry_length = (int)strcspn(list, ",");
    int name_length = (int)strcspn(list, ",:");
    fprintf(out, "%s%.*s%s%.*s,", excludes ? "^" : "", name_length, list, is_exact ? "" : "*",
            entry_length - name_length, list + name_length);

    list += entry_length;
    list += strspn(list, ",");
  }

  /* Whatever is not excluded is allowed. */
  if (excludes) fputc('*', out);
}

/* `patterns` is zeroed storage that lasts. */
static void adopt_list(setting_id id, const char *name, char patterns[MAX_PATTERNS_BYTES]) {
  const char *list = variable_value(name);
  if (!list) return;

  FILE *out = fmemopen(patterns, MAX_PATTERNS_BYTES - 1, "w");
  if (!out) return;
  write_patterns(out, list);
  fclose(out);

  setting_adopt(id, name, patterns);
}

static void adopt_log(void) {
  /* Each level of NCCL_DEBUG stands for the topics of WEFT_LOG at the same index. */
  static const char *const levels[] = {"version", "warn", "info", "trace"};
  static const char *const topics[] = {"errors,calls", "errors", "errors,calls,transport",
                                       "errors,calls,transport,selection"};

  const char *value = variable_value("NCCL_DEBUG");
  uint32_t level = value ? find_name(value, levels, COUNT_OF(levels)) : NONE;
  setting_adopt(SETTING_LOG, NULL, level == NONE ? "errors" : topics[level]);
  wants_warnings = level != NONE || setting_is_given(SETTING_LOG);
}

static void adopt_interfaces(void) {
  static char patterns[MAX_PATTERNS_BYTES];

  /* Like NCCL, prefer InfiniBand's interfaces, and skip the bridges of containers and virtual machines. */
  setting_adopt(SETTING_INTERFACE, NULL, "ib*,^docker*,^virbr*,*");
  adopt_list(SETTING_INTERFACE, "NCCL_SOCKET_IFNAME", patterns);
}

static void adopt_infiniband(void) {
  static char patterns[MAX_PATTERNS_BYTES];

  adopt_list(SETTING_IB_HCA, "NCCL_IB_HCA", patterns);
  if (variable_is("NCCL_IB_DISABLE", "1")) setting_adopt(SETTING_IB_HCA, "NCCL_IB_DISABLE", "^*");
  if (variable_is("NCCL_NET_GDR_LEVEL", "0") || variable_is("NCCL_NET_GDR_LEVEL", "LOC"))
    setting_adopt(SETTING_GPU_DIRECT, NULL, "0");

  /* To NCCL, 0 and 32 mean no timeout. The nearest that weft has is the longest one. */
  adopt_number(SETTING_IB_TIMEOUT, "NCCL_IB_TIMEOUT");
  if (variable_is("NCCL_IB_TIMEOUT", "0") || variable_is("NCCL_IB_TIMEOUT", "32"))
    setting_adopt(SETTING_IB_TIMEOUT, NULL, "31");

  adopt_number(SETTING_IB_GID, "NCCL_IB_GID_INDEX");
  adopt_number(SETTING_IB_RETRIES, "NCCL_IB_RETRY_CNT");
  adopt_number(SETTING_IB_PKEY, "NCCL_IB_PKEY");
  adopt_number(SETTING_IB_SERVICE_LEVEL, "NCCL_IB_SL");
  adopt_number(SETTING_IB_TRAFFIC_CLASS, "NCCL_IB_TC");
}

static void adopt_all(void) {
  /* A rank that saves a checkpoint looks like a stall, and NCCL's clients have watchdogs of their own. So a call that
   * passes its deadline only reports it, and leaves a dump. */
  setting_adopt(SETTING_DEADLINE, NULL, "report");
  setting_adopt(SETTING_DUMP_FOLDER, NULL, dump_usual_folder());

  /* Those clients also run communicators side by side. */
  setting_adopt(SETTING_OVERLAP, NULL, "2");

  adopt_number(SETTING_BLOCKS, "NCCL_MAX_NCHANNELS");
  adopt_number(SETTING_BLOCKS, "NCCL_MAX_CTAS");
  adopt_log();
  adopt_interfaces();
  adopt_infiniband();
}

void environment_adopt(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, adopt_all);
}

bool environment_wants_warnings(void) {
  environment_adopt();
  return wants_warnings;
}

/* Copies as much of the caller's configuration as both sides know, and checks it. */
static status copy_config(const nccl_config *given, nccl_config *known) {
  enum { FIRST_VERSION_WITH_BLOCKS = 21700, FIRST_VERSION_WITH_NAME = 22700 };

  if (given->magic != CONFIG_MAGIC || given->size < offsetof(nccl_config, cluster_size))
    return FAIL(ERROR_ARGUMENT, "the configuration was not made with NCCL_CONFIG_INITIALIZER");

  /* In a configuration from an older nccl.h, the place of a later field may hold anything. */
  memcpy(known, given, min_u64(given->size, sizeof *known));
  if (known->version < FIRST_VERSION_WITH_BLOCKS) known->max_blocks = UNSET;
  if (known->version < FIRST_VERSION_WITH_NAME) known->name = NULL;

  if (known->blocking != UNSET && known->blocking != 0 && known->blocking != 1)
    return FAIL(ERROR_ARGUMENT, "the configuration's `blocking` is %d, and not 0 or 1", known->blocking);
  if (known->max_blocks != UNSET && known->max_blocks < 1)
    return FAIL(ERROR_ARGUMENT, "the configuration's `maxCTAs` is %d", known->max_blocks);
  return OK;
}

status config_read(const nccl_config *given, handle_config *config) {
  environment_adopt();

  nccl_config known = {.blocking = UNSET, .max_blocks = UNSET};
  if (given) TRY(copy_config(given, &known));
  uint64_t blocks_from_variable;
  TRY(setting_number(SETTING_BLOCKS, 0, INT32_MAX, &blocks_from_variable));

  /* As in NCCL, a variable outranks the configuration. */
  if (known.blocking != UNSET) config->blocking = known.blocking;
  if (variable_value("NCCL_COMM_BLOCKING")) config->blocking = !variable_is("NCCL_COMM_BLOCKING", "0");
  if (known.max_blocks != UNSET && !blocks_from_variable) config->blocks = known.max_blocks;
  if (known.name) snprintf(config->name, sizeof config->name, "%s", known.name);
  return OK;
}
