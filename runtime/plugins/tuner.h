/* NCCL's tuner plugin, behind one set of functions for all its versions. Each context is for one thread at a time. */
#ifndef WEFT_RUNTIME_PLUGINS_TUNER_H
#define WEFT_RUNTIME_PLUGINS_TUNER_H

#include "runtime/plugins/tuner_abi.h"

extern const plugin_kind tuner_kind;

/* The plugin, as one communicator uses it. */
typedef struct {
  const tuner_table *table;
  int version;
  void *state;

  /* The plugin may keep pointers to these, so an open context must not move. */
  tuner_nvlink_domains domains;
  tuner_constants constants;
} tuner_context;

/* Whether there is a plugin to start. */
bool tuner_is_present(void);

/* Returns false if there is no plugin that starts. Close the context only after success. */
bool tuner_context_open(tuner_context *context, uint64_t identity, uint32_t ranks, tuner_nvlink_domains hosts);
void tuner_context_close(tuner_context *context);

/* Lets the plugin change the costs of a call, and gives the channels that it wants, or 0. */
status tuner_ask(const tuner_context *context, tuner_collective kind, uint64_t bytes, tuner_costs *costs,
                 int *channels);

#endif
