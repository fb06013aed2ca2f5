/* What all kinds of NCCL's plugins share: the rules by which their files are found, their results and their log. A
 * library stays loaded for the life of the process. Any thread may call these functions. */
#ifndef WEFT_RUNTIME_PLUGINS_LIBRARY_H
#define WEFT_RUNTIME_PLUGINS_LIBRARY_H

#include "support/common.h"
#include "support/status.h"

/* An ncclResult_t, which is 0 for success. */
typedef int plugin_result;

typedef void (*plugin_logger)(int level, unsigned long subsystems, const char *file, int line, const char *format, ...);

/* The table of a plugin is a data symbol, such as "ncclNetPlugin_v11". */
typedef struct {
  const char *kind;   /* as in the file's name: "net" */
  const char *symbol; /* without its version: "ncclNetPlugin" */
  int oldest_version, newest_version;
} plugin_kind;

/* Opens the library that one value of NCCL's variable names, or the default one if that is empty. It gives the newest
 * table that weft knows. The failure is ERROR_UNAVAILABLE if the library does not open, and another if it has no such
 * table. */
status plugin_find(const plugin_kind *kind, const char *value, const void **table, int *version);

/* The plugin_logger for all plugins. Their lines come under WEFT_LOG=transport. */
void plugin_log(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
    PRINTF_LIKE(5);
/* NCCL's words for a result. */
const char *plugin_result_text(plugin_result result);

#endif
