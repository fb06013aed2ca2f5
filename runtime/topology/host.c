#include "runtime/topology/host.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/settings.h"

enum { MAX_MACHINE_NAME_BYTES = 256 };

static bool read_boot_id(char *text, int size) {
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
  if (!file) return false;

  bool has_read = fgets(text, size, file) != NULL;
  fclose(file);
  return has_read;
}

uint64_t host_identity(void) {
  /* The boot id is preferred, since two machines may have the same host name. */
  char machine[MAX_MACHINE_NAME_BYTES] = "";
  if (!read_boot_id(machine, sizeof machine)) gethostname(machine, sizeof machine - 1);
  uint64_t identity = hash_bytes(machine, sizeof machine);

  /* A namespace is identified by the inode of its file. */
  static const char *const namespaces[] = {"/proc/self/ns/pid", "/proc/self/ns/net"};
  for (size_t i = 0; i < COUNT_OF(namespaces); i++) {
    struct stat file;
    if (stat(namespaces[i], &file) == 0) identity = hash_next(identity, file.st_ino);
  }

  /* A name can only part ranks. It cannot join those that are unable to map each other's memory. */
  const char *name = setting_value(SETTING_HOST_ID);
  return hash_next(identity, hash_bytes(name, strlen(name)));
}
