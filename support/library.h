/* Shared libraries that are opened at run time, so that one binary works with or without them. No function here
 * leaves a message for the program's `dlerror`. */
#ifndef WEFT_SUPPORT_LIBRARY_H
#define WEFT_SUPPORT_LIBRARY_H

#include "support/common.h"
#include "support/status.h"

/* Declares a member of a struct that points to a function, and has its name. */
#define LIBRARY_POINTER(function) __typeof__ (&(function))(function);

typedef struct {
  const char *name;
  void **pointer;
} library_function;

/* Gives the handle of `dlopen`. A NULL path stands for the program itself. */
status library_load(const char *path, void **library);

/* Whether the process holds the library already. It loads nothing. */
bool library_is_loaded(const char *path);

/* Returns NULL if the library has no such symbol. */
void *library_symbol(void *library, const char *name);

/* Fills in every pointer. The library stays loaded. */
status library_open(const char *path, const library_function *functions, size_t count);

#endif
