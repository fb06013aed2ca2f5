/* The callbacks of a profiler or a tuner, which the user sets or WEFT_HOOKS names. They run on the calling thread. */
#ifndef WEFT_RUNTIME_OBSERVE_HOOKS_H
#define WEFT_RUNTIME_OBSERVE_HOOKS_H

#include "runtime/base/rank_info.h"
#include "runtime/observe/observed_launch.h"
#include "runtime/plans/program_store.h"
#include "runtime/select/selector.h"

/* New hooks are zeroed but for the first three fields. */
typedef struct {
  const rank_info *info;
  selector *selector;
  program_store *programs;

  weft_hooks callbacks;
  arena memory;
  const weft_plan **candidates; /* room for the plans that a tuner chooses from */
  const char **candidate_names;
} hooks;

/* Loads the plugin of the setting, if there is one. `description` is what the plugin is told of the communicator. */
status hooks_load(hooks *self, const weft_comm_info *description);
/* Replaces the callbacks, and closes the old ones. NULL removes them. */
status hooks_set(hooks *self, const weft_hooks *callbacks);
void hooks_close(hooks *self);

/* Asks the tuner, which may give the call a plan. */
status hooks_choose(hooks *self, weft_call *call, void *stream);
/* These tell the profiler of each call of a launch. */
void hooks_before(const hooks *self, const observed_launch *seen);
void hooks_after(const hooks *self, const observed_launch *seen, status result);

#endif
