#include "support/library.h"

#include <dlfcn.h>

/* The loader keeps its last message for the thread, where the program would take it for its own, until it has been
 * asked for one more than it has. */
static void drop_loader_message(void) {
  while (dlerror()) continue;
}

status library_load(const char *path, void **library) {
  *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  status result = *library ? OK : FAIL(ERROR_UNAVAILABLE, "%s", dlerror());
  drop_loader_message();
  return result;
}

bool library_is_loaded(const char *path) {
  void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library) dlclose(library);
  drop_loader_message();
  return library != NULL;
}

void *library_symbol(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  drop_loader_message();
  return symbol;
}

status library_open(const char *path, const library_function *functions, size_t count) {
  void *library;
  TRY(library_load(path, &library));

  for (const library_function *function = functions; function < functions + count; function++) {
    *function->pointer = library_symbol(library, function->name);
    if (!*function->pointer) return FAIL(ERROR_UNAVAILABLE, "%s lacks %s", path, function->name);
  }
  return OK;
}
