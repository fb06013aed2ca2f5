/* NCCL's variables, as its env plugin gives them, or without one as the environment does. A process has at most one
 * such plugin, from its start to the process's exit. Any thread may call these functions. */
#ifndef WEFT_RUNTIME_PLUGINS_ENV_H
#define WEFT_RUNTIME_PLUGINS_ENV_H

/* The version of NCCL that the plugin is told of. */
enum { HOST_MAJOR_VERSION = 2, HOST_MINOR_VERSION = 30, HOST_PATCH_VERSION = 3 };

/* Starts the plugin, if there is one, and lets it give the settings that name other plugins. Only the first call does
 * anything, and it must come before those settings are read. */
void env_plugin_start(void);

/* Returns NULL for a variable that is unset or empty. The string lasts. */
const char *env_variable(const char *name);

#endif
