/* NCCL's variables and configuration, as weft's settings. One of weft's own that is set outranks them. */
#include <string.h>

#include "runtime/nccl/layer.h"
#include "support/parse.h"
#include "support/settings.h"

static bool wants_warnings;

static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

/* A negative number is NCCL's way to say "unset". */
static void adopt_number(setting_id id, const char *name) {
  static char kept[SETTING_COUNT][32];
  const char *value = variable(name);
  if (!value || *value == '-') return;
  snprintf(kept[id], sizeof kept[id], "%s", value);
  setting_adopt(id, name, kept[id]);
}

/* A list holds beginnings of names, each perhaps with a port. A leading ^ excludes them, and = makes them whole names.
 */
static void adopt_list(setting_id id, const char *name, char *patterns, size_t size) {
  const char *next = variable(name);
  FILE *out = next ? fmemopen(patterns, size - 1, "w") : NULL;
  if (!out) return;
  bool excludes = *next == '^', whole = next[excludes] == '=';
  for (next += excludes + whole; *next; next += strspn(next, ",")) {
    int length = (int)strcspn(next, ","), stem = (int)strcspn(next, ",:");
    fprintf(out, "%s%.*s%s%.*s,", excludes ? "^" : "", stem, next, whole ? "" : "*", length - stem, next + stem);
    next += length;
  }
  if (excludes) fputc('*', out);
  fclose(out);
  setting_adopt(id, name, patterns);
}

static void adopt_log(void) {
  static const char *const levels[] = {"version", "warn", "info", "trace"};
  static const char *const topics[] = {"errors,calls", "errors", "errors,calls,transport",
                                       "errors,calls,transport,selection"};
  uint32_t level = variable("NCCL_DEBUG") ? find_name(variable("NCCL_DEBUG"), levels, COUNT_OF(levels)) : NONE;
  setting_adopt(SETTING_LOG, NULL, level == NONE ? "errors" : topics[level]);
  wants_warnings = level != NONE || setting_is_given(SETTING_LOG);
}

static bool says(const char *name, const char *value) { return variable(name) && same_name(variable(name), value); }

static void adopt_network(void) {
  static char interfaces[1024], adapters[1024];
  setting_adopt(SETTING_INTERFACE, NULL, "ib*,^docker*,^virbr*,*");
  adopt_list(SETTING_INTERFACE, "NCCL_SOCKET_IFNAME", interfaces, sizeof interfaces);
  adopt_list(SETTING_IB_HCA, "NCCL_IB_HCA", adapters, sizeof adapters);
  if (says("NCCL_IB_DISABLE", "1")) setting_adopt(SETTING_IB_HCA, "NCCL_IB_DISABLE", "^*");
  if (says("NCCL_NET_GDR_LEVEL", "0") || says("NCCL_NET_GDR_LEVEL", "LOC"))
    setting_adopt(SETTING_GPU_DIRECT, NULL, "0");
  adopt_number(SETTING_IB_GID, "NCCL_IB_GID_INDEX");
  adopt_number(SETTING_IB_TIMEOUT, "NCCL_IB_TIMEOUT");
  if (says("NCCL_IB_TIMEOUT", "0") || says("NCCL_IB_TIMEOUT", "32")) setting_adopt(SETTING_IB_TIMEOUT, NULL, "31");
  adopt_number(SETTING_IB_RETRIES, "NCCL_IB_RETRY_CNT");
  adopt_number(SETTING_IB_PKEY, "NCCL_IB_PKEY");
  adopt_number(SETTING_IB_SERVICE_LEVEL, "NCCL_IB_SL");
  adopt_number(SETTING_IB_TRAFFIC_CLASS, "NCCL_IB_TC");
}

/* A rank that saves a checkpoint looks like a stall, and clients have watchdogs of their own. They also run
 * communicators side by side. */
static void adopt_all(void) {
  setting_adopt(SETTING_DEADLINE, NULL, "report");
  setting_adopt(SETTING_DUMP_FOLDER, NULL, dump_usual_folder());
  setting_adopt(SETTING_OVERLAP, NULL, "2");
  adopt_number(SETTING_BLOCKS, "NCCL_MAX_NCHANNELS");
  adopt_number(SETTING_BLOCKS, "NCCL_MAX_CTAS");
  adopt_log();
  adopt_network();
}

void environment_adopt(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, adopt_all);
}

bool environment_wants_warnings(void) { return environment_adopt(), wants_warnings; }

static status copy_config(const nccl_config *given, nccl_config *known) {
  enum { FIRST_WITH_BLOCKS = 21700, FIRST_WITH_NAME = 22700 };
  if (given->magic != CONFIG_MAGIC || given->size < offsetof(nccl_config, cluster_size))
    return FAIL(ERROR_ARGUMENT, "the configuration was not made with NCCL_CONFIG_INITIALIZER");
  memcpy(known, given, min_u64(given->size, sizeof *known));
  if (known->version < FIRST_WITH_BLOCKS) known->max_blocks = UNSET;
  if (known->version < FIRST_WITH_NAME) known->name = NULL;
  if (known->blocking != UNSET && known->blocking != 0 && known->blocking != 1)
    return FAIL(ERROR_ARGUMENT, "the configuration's `blocking` is %d, and not 0 or 1", known->blocking);
  if (known->max_blocks != UNSET && known->max_blocks < 1)
    return FAIL(ERROR_ARGUMENT, "the configuration's `maxCTAs` is %d", known->max_blocks);
  return OK;
}

/* As in NCCL, a variable outranks the configuration. */
status config_read(const nccl_config *given, handle_config *config) {
  nccl_config known = {.blocking = UNSET, .max_blocks = UNSET};
  uint64_t blocks;
  environment_adopt();
  if (given) TRY(copy_config(given, &known));
  TRY(setting_number(SETTING_BLOCKS, 0, INT32_MAX, &blocks));
  if (known.blocking != UNSET) config->blocking = known.blocking;
  if (variable("NCCL_COMM_BLOCKING")) config->blocking = !says("NCCL_COMM_BLOCKING", "0");
  if (known.max_blocks != UNSET && !blocks) config->blocks = known.max_blocks;
  if (known.name) snprintf(config->name, sizeof config->name, "%s", known.name);
  return OK;
}
