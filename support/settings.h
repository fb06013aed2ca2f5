/* The environment variables that weft reads. An option passed in a call outranks its setting. */
#ifndef WEFT_SUPPORT_SETTINGS_H
#define WEFT_SUPPORT_SETTINGS_H

#include "support/common.h"
#include "support/phrase.h"
#include "support/status.h"

/* It is no setting: weft exec sets it for the program that it runs, in which WEFT_LOG then has another default. */
#define UNDER_EXEC_VARIABLE "WEFT_UNDER_EXEC"

typedef enum {
  SETTING_BACKEND,
  SETTING_BLOCKS,
  SETTING_OVERLAP,
  SETTING_TIMEOUT,
  SETTING_DEADLINE,
  SETTING_SCRATCH_BYTES,
  SETTING_SLICE_BYTES,
  SETTING_CPU_PATH,
  SETTING_CROSS_MEMORY,
  SETTING_PLANS,
  SETTING_MSCCL_FILES,
  SETTING_MSCCL_FOLDER,
  SETTING_TUNING,
  SETTING_SYNTHESIS_FOLDER,
  SETTING_PROTOCOL,
  SETTING_STRICT,
  SETTING_BATCH_INVARIANT,
  SETTING_ACCUMULATE_F32,
  SETTING_NVLS,
  SETTING_GRAPH_REGISTER,
  SETTING_LOG,
  SETTING_TRACE,
  SETTING_TRACE_DETAIL,
  SETTING_RECORDER,
  SETTING_DUMP_FOLDER,
  SETTING_HOOKS,
  SETTING_TRANSPORT,
  SETTING_NETWORK,
  SETTING_NET_PLUGIN,
  SETTING_TUNER_PLUGIN,
  SETTING_PROFILER_PLUGIN,
  SETTING_ENV_PLUGIN,
  SETTING_HOST_ID,
  SETTING_INTERFACE,
  SETTING_FAMILY,
  SETTING_IB_HCA,
  SETTING_IB_GID,
  SETTING_IB_FAMILY,
  SETTING_IB_RANGE,
  SETTING_IB_ROCE_VERSION,
  SETTING_IB_TIMEOUT,
  SETTING_IB_RETRIES,
  SETTING_IB_PKEY,
  SETTING_IB_SERVICE_LEVEL,
  SETTING_IB_TRAFFIC_CLASS,
  SETTING_IB_CREDIT_CLASS,
  SETTING_IB_QUEUE_PAIRS,
  SETTING_IB_SPLIT,
  SETTING_IB_RELAXED_ORDERING,
  SETTING_IB_PACKETS,
  SETTING_GPU_DIRECT,
  SETTING_KEEP_TO_RAILS,
  SETTING_NO_FORWARDING,
  SETTING_SYNC_DOMAIN,
  SETTING_P2P_LEVEL,
  SETTING_SHARED_MEMORY,
  SETTING_TOPOLOGY_FILE,
  SETTING_MAX_FILE_BYTES,
  SETTING_MAX_NESTING,
  SETTING_MAX_RANKS,
  SETTING_MAX_CHUNKS,
  SETTING_MAX_STEPS,
  SETTING_MAX_WORK,
  SETTING_COUNT
} setting_id;

typedef struct {
  const char *name, *fallback, *meaning;
} setting;

extern const setting settings[SETTING_COUNT];

/* The variable's value, or its default where it is unset or empty. */
const char *setting_value(setting_id id);
status setting_number(setting_id id, uint64_t least, uint64_t most, uint64_t *value);

/* Whether the variable is set, and not empty. */
bool setting_is_given(setting_id id);

/* Replaces a default for good, before any communicator is made. `origin` is the other variable that the value comes
 * from, or NULL. Both strings must last. */
void setting_adopt(setting_id id, const char *origin, const char *value);
/* Puts a value in the place of the variable itself, for good and before the setting is read. The string must last. */
void setting_replace(setting_id id, const char *value);
/* Of the variable that the value comes from. */
const char *setting_name(setting_id id);
/* The other variable that has been adopted for it, even if its own outranks that, or NULL. */
const char *setting_origin(setting_id id);

/* A warning for an entry NAME=VALUE of the environment whose name begins with WEFT_ and means nothing to weft. It is
 * empty for any other. */
phrase setting_describe_unknown(const char *assignment);

/* Patterns are separated by commas, and may hold * and ?. Gives the place of the first that matches either name, or
 * NONE if there is none or it starts with ^. */
uint32_t setting_preference(setting_id id, const char *name, const char *other_name);

#endif
