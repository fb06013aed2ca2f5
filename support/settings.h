/* The environment variables that weft reads. An option passed in a call outranks its setting. */
#ifndef WEFT_SUPPORT_SETTINGS_H
#define WEFT_SUPPORT_SETTINGS_H

#include "support/common.h"
#include "support/status.h"

typedef enum {
  SETTING_BACKEND,
  SETTING_BLOCKS,
  SETTING_TIMEOUT,
  SETTING_SCRATCH_BYTES,
  SETTING_SLICE_BYTES,
  SETTING_CPU_PATH,
  SETTING_PLANS,
  SETTING_MSCCL_FILES,
  SETTING_MSCCL_FOLDER,
  SETTING_TUNING,
  SETTING_PROTOCOL,
  SETTING_STRICT,
  SETTING_LOG,
  SETTING_TRANSPORT,
  SETTING_INTERFACE,
  SETTING_IB_HCA,
  SETTING_IB_GID,
  SETTING_IB_TIMEOUT,
  SETTING_IB_RETRIES,
  SETTING_IB_PKEY,
  SETTING_IB_SERVICE_LEVEL,
  SETTING_IB_TRAFFIC_CLASS,
  SETTING_GPU_DIRECT,
  SETTING_COUNT
} setting_id;

typedef struct {
  const char *name, *fallback, *meaning;
} setting;

extern const setting settings[SETTING_COUNT];

/* The variable's value, or its default where it is unset or empty. */
const char *setting_value(setting_id id);
status setting_number(setting_id id, uint64_t least, uint64_t most, uint64_t *value);

#endif
