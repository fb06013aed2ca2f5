#include "runtime/topology/host.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

uint64_t host_identity(void) {
  static const char *const namespaces[] = {"/proc/self/ns/pid", "/proc/self/ns/net"};
  char name[256] = "";
  FILE *boot = fopen("/proc/sys/kernel/random/boot_id", "re");
  if (!boot || !fgets(name, sizeof name, boot)) gethostname(name, sizeof name - 1);
  if (boot) fclose(boot);
  uint64_t identity = hash_bytes(name, sizeof name);
  for (size_t i = 0; i < COUNT_OF(namespaces); i++) {
    struct stat facts;
    if (stat(namespaces[i], &facts) == 0) identity = hash_next(identity, facts.st_ino);
  }
  return identity;
}
