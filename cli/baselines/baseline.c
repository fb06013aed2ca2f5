#include "cli/baselines/baseline.h"

#include "runtime/device/backends/choose.h"
#include "support/library.h"

static const baseline *const baselines[] = {&nccl_baseline, &mpi_baseline};

static const baseline *baseline_of(const char *path) {
  for (size_t i = 0; i < COUNT_OF(baselines); i++) {
    void *symbol;
    if (library_open(path, &(library_function){baselines[i]->symbol, &symbol}, 1) == OK) return baselines[i];
  }
  return NULL;
}

status baseline_find(const char *path, const job *j, const baseline **found) {
  if (library_open(path, NULL, 0) != OK) return FAIL(ERROR_FILE, "cannot load %s", error_message());

  *found = baseline_of(path);
  if (!*found) return FAIL(ERROR_ARGUMENT, "%s has the interface of neither NCCL nor Open MPI", path);
  if ((*found)->backend != j->at->device->backend->id)
    return FAIL(ERROR_ARGUMENT, "%s is compared on the %s back end", path, backend_names[(*found)->backend]);
  return OK;
}

bool baseline_has_placement(const baseline *library, collective kind, placement where) {
  return kind != (where == IN_PLACE ? library->only_out_of_place : library->only_in_place);
}

status baseline_time(const baseline *library, const char *name, trial_group group, job *j, timing_method method,
                     timing *result) {
  trial trials[MAX_GROUP_TRIALS];
  for (uint32_t i = 0; i < group.count; i++) {
    trials[i] = group.at[i];
    trials[i].run = library->run;
  }
  group.at = trials;

  bool swaps_memory = j->at->registered && library->use_registered_memory;
  status timed = swaps_memory ? job_each(j, library->use_registered_memory, NULL) : OK;
  if (timed == OK) timed = time_group(group, j, method, result);
  if (timed != OK) timed = FAIL(timed, "%s: %s", name, error_message());

  status restored = swaps_memory ? job_each(j, library->restore_memory, NULL) : OK;
  return timed == OK ? restored : timed;
}
