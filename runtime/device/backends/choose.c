#include "runtime/device/device.h"

#include "support/parse.h"
#include "support/settings.h"

const char *const backend_names[3] = {"auto", "cpu", "cuda"};

status backend_choose(weft_backend wanted, const backend **result) {
  uint32_t id = wanted;
  if (id >= COUNT_OF(backend_names)) return FAIL(ERROR_ARGUMENT, "%u is not a weft_backend", id);
  if (id == WEFT_BACKEND_AUTO)
    TRY(parse_choice(settings[SETTING_BACKEND].name, setting_value(SETTING_BACKEND), backend_names,
                     COUNT_OF(backend_names), &id));
  *result = id == WEFT_BACKEND_CPU ? NULL : cuda_backend_if_usable();
  if (!*result && id == WEFT_BACKEND_CUDA)
    return FAIL(ERROR_UNAVAILABLE, "the cuda back end is missing: %s", error_message());
  if (!*result) *result = &cpu_backend;
  return OK;
}
