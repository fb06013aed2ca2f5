#include "support/library.h"

#include <dlfcn.h>

status library_open(const char *path, const library_function *functions, size_t count) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return FAIL(ERROR_UNAVAILABLE, "%s", dlerror());
  for (const library_function *f = functions; f < functions + count; f++)
    if (!(*f->pointer = dlsym(library, f->name))) return FAIL(ERROR_UNAVAILABLE, "%s lacks %s", path, f->name);
  return OK;
}
