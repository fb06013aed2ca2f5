#include "runtime/proxy/transports.h"

#include <dlfcn.h>
#include <string.h>

#include "support/parse.h"

static status load_plugin(const char *path, const weft_transport **result) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return FAIL(ERROR_UNAVAILABLE, "cannot load the transport: %s", dlerror());
  *result = dlsym(library, "weft_transport_plugin");
  if (*result && (*result)->size >= sizeof **result) return OK;
  dlclose(library);
  return FAIL(ERROR_UNAVAILABLE, "%s has no weft_transport_plugin that this release can use", path);
}

status transport_find(const char *name, const weft_transport **result) {
  static const char *const names[] = {"auto", "memory", "tcp", "verbs"};
  static const weft_transport *const transports[COUNT_OF(names)] = {NULL, NULL, &tcp_transport, &verbs_transport};
  uint32_t index;
  if (strchr(name, '/')) return load_plugin(name, result);
  TRY(parse_choice("the transport", name, names, COUNT_OF(names), &index));
  *result = transports[index];
  return OK;
}
