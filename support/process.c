#include "support/process.h"

#include <sys/stat.h>
#include <unistd.h>

#include "support/phrase.h"

/* A namespace is identified by the inode of its file, which has 32 bits. */
uint32_t process_namespace(const char *kind) {
  struct stat file;
  return stat(phrase_of("/proc/self/ns/%s", kind).text, &file) == 0 ? (uint32_t)file.st_ino : 0;
}

uint64_t process_identity(void) { return pair_key(process_namespace("pid"), (uint32_t)getpid()); }
