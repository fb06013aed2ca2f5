#include "runtime/device/backends/choose.h"

#include "runtime/device/cpu/backend.h"
#include "runtime/device/cuda/backend.h"
#include "support/parse.h"
#include "support/settings.h"

const char *const backend_names[BACKEND_NAME_COUNT] = {
    [WEFT_BACKEND_AUTO] = "auto", [WEFT_BACKEND_CPU] = "cpu", [WEFT_BACKEND_CUDA] = "cuda"};

status backend_choose(weft_backend wanted, const backend **result) {
  uint32_t id = wanted;
  if (id >= BACKEND_NAME_COUNT) return FAIL(ERROR_ARGUMENT, "%u is not a weft_backend", id);
  if (id == WEFT_BACKEND_AUTO)
    TRY(parse_choice(settings[SETTING_BACKEND].name, setting_value(SETTING_BACKEND), backend_names, BACKEND_NAME_COUNT,
                     &id));

  /* Asking for the CPU never opens the CUDA driver. */
  *result = id == WEFT_BACKEND_CPU ? &cpu_backend : cuda_backend_if_usable();
  if (*result) return OK;

  /* The CPU back end would crash on a pointer into a GPU's memory. */
  if (id == WEFT_BACKEND_CUDA || cuda_backend_is_missed())
    return FAIL(ERROR_UNAVAILABLE, "the cuda back end is missing: %s", error_message());
  *result = &cpu_backend;
  return OK;
}

/* A rank asks this before it meets the others, who cannot tell that it has died until then. Starting the driver takes
 * long and may fail, so that is left for later. */
uint32_t backend_current_multiprocessors(weft_backend wanted) {
  if (!cuda_backend_has_current_context()) return 0;

  const backend *chosen;
  if (backend_choose(wanted, &chosen) != OK || !chosen->current_multiprocessors) return 0;
  return chosen->current_multiprocessors();
}
