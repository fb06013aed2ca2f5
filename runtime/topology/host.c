#include "runtime/topology/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/map.h"
#include "support/process.h"
#include "support/settings.h"

enum { MAX_MACHINE_NAME_BYTES = 256 };

static bool read_boot_id(char *text, int size) {
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
  if (!file) return false;

  bool has_read = fgets(text, size, file) != NULL;
  fclose(file);
  return has_read;
}

static uint64_t hash_machine(void) {
  /* The boot id is preferred, since two machines may have the same host name. */
  char boot[MAX_MACHINE_NAME_BYTES] = "";
  if (!read_boot_id(boot, sizeof boot)) gethostname(boot, sizeof boot - 1);
  uint64_t hash = hash_next(hash_bytes(boot, sizeof boot), process_namespace("net"));

  /* A name can only part ranks. It cannot join those that are unable to map each other's memory. */
  const char *name = setting_value(SETTING_HOST_ID);
  return hash_next(hash, hash_bytes(name, strlen(name)));
}

host_marks host_own_marks(void) {
  host_marks own = {.machine = hash_machine(), .pid_namespace = process_namespace("pid")};

  /* A container without the folder shares it with no other. */
  struct stat folder;
  bool has_folder = stat("/dev/shm", &folder) == 0;
  own.shared_memory = has_folder ? hash_next(hash_next(folder.st_dev, folder.st_ino), geteuid()) : own.pid_namespace;
  return own;
}

/* The lowest rank of a PID namespace speaks for all of it, so those ranks stay together whatever each has mounted. */
status host_identify(arena *memory, const host_marks *marks, uint32_t ranks, uint64_t *hosts) {
  map lowest_ranks = {0};
  for (uint32_t rank = 0; rank < ranks; rank++) {
    uint32_t *lowest;
    TRY(map_slot(memory, &lowest_ranks, marks[rank].machine, marks[rank].pid_namespace, &lowest));
    if (*lowest == NONE) *lowest = rank;
    hosts[rank] = hash_next(marks[rank].machine, marks[*lowest].shared_memory);
  }
  return OK;
}

uint32_t host_local_rank(void) {
  /* Those of torchrun, Open MPI, MPICH and srun. A launcher that may run inside another comes first. */
  static const char *const variables[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                          "SLURM_LOCALID"};

  for (size_t i = 0; i < COUNT_OF(variables); i++) {
    const char *value = getenv(variables[i]);
    if (value && *value) return (uint32_t)strtoul(value, NULL, 10);
  }
  return 0;
}
