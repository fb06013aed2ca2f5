#include "compiler-tools/formats/parsers.h"

#include <pthread.h>

static status open_unless_open(parser_library *library) {
  if (atomic_load(&library->is_open)) return OK;
  if (library_open(library->file, library->functions, library->function_count) != OK)
    return FAIL(ERROR_UNAVAILABLE, "%s needs the library %s, which cannot be loaded: %s", library->language,
                library->file, error_message());
  if (library->initialize) library->initialize();

  /* This publishes the functions' pointers to the load in parser_library_open. */
  atomic_store(&library->is_open, true);
  return OK;
}

status parser_library_open(parser_library *library) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (atomic_load(&library->is_open)) return OK; /* pairs with the store in open_unless_open */

  pthread_mutex_lock(&lock);
  status result = open_unless_open(library);
  pthread_mutex_unlock(&lock);
  return result;
}
