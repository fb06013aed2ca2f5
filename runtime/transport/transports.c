#include "runtime/transport/transports.h"

#include <dlfcn.h>
#include <string.h>

#include "support/parse.h"

static status load_plugin(const char *path, const weft_transport **result) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return FAIL(ERROR_UNAVAILABLE, "cannot load the transport: %s", dlerror());
  *result = dlsym(library, "weft_transport_plugin");
  if (*result && (*result)->size >= offsetof(weft_transport, open_near)) return OK;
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

bool transport_takes_gpu_memory(const weft_transport *t) { return t->size >= sizeof *t && t->open_near; }

status transport_open(const weft_transport *t, const weft_transport_memory *memory, void **rank) {
  char reason[WEFT_TRANSPORT_REASON_BYTES + 1] = "";
  void *opened = NULL;
  int error = transport_takes_gpu_memory(t) ? t->open_near(memory, &opened, reason)
                                            : t->open(memory->arena, memory->arena_size, &opened, reason);
  *rank = error ? NULL : opened;
  return error ? FAIL(ERROR_UNAVAILABLE, "the %s transport is missing: %s", t->name, *reason ? reason : strerror(error))
               : OK;
}
