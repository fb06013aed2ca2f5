#include "runtime/health/dump_format.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *const failure_names[FAILURE_DIED + 1] = {[FAILURE_NONE] = "none",
                                                     [FAILURE_TIMEOUT] = "timeout",
                                                     [FAILURE_ABORTED] = "abort",
                                                     [FAILURE_MISMATCH] = "mismatch",
                                                     [FAILURE_DIED] = "death"};

static char usual_folder[PATH_MAX];

static void name_usual_folder(void) {
  const char *parent = getenv("TMPDIR");
  if (!parent || !*parent) parent = "/tmp";
  snprintf(usual_folder, sizeof usual_folder, "%s/weft-dumps-%u", parent, (unsigned)getuid());
}

const char *dump_usual_folder(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, name_usual_folder);
  return usual_folder;
}

static bool is_own_folder(const char *path) {
  struct stat facts;
  return lstat(path, &facts) == 0 && S_ISDIR(facts.st_mode) && facts.st_uid == getuid();
}

status dump_make_folder(const char *folder) {
  if (mkdir(folder, S_IRWXU) != 0 && errno != EEXIST)
    return FAIL(ERROR_FILE, "cannot make the folder %s: %s", folder, strerror(errno));

  /* The usual folder is in a place where another user may have made a folder or a link of that name. */
  if (strcmp(folder, dump_usual_folder()) == 0 && !is_own_folder(folder))
    return FAIL(ERROR_FILE, "%s is not a folder of this user; set WEFT_DUMP_DIR", folder);
  return OK;
}
