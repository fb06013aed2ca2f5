/* Nameless files, which peers open through /proc, as only the same user can. An inode tells a file from any other that
 * has had its number. */
#include "runtime/device/cpu/sharing.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct offer {
  struct offer *next;
  allocation memory;
} offer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static offer *offers;

static status map_file(int file, size_t size, void **memory) {
  void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED)
    return FAIL(ERROR_MEMORY, "cannot map %zu bytes of shared memory: %s", size, strerror(errno));
  *memory = mapped;
  return OK;
}

void cpu_stop_sharing(shared_memory *description) {
  if (description->number < 0) return;
  pthread_mutex_lock(&lock);
  offer **link = &offers;
  while (*link && (*link)->memory.description.number != description->number) link = &(*link)->next;
  offer *ended = *link;
  if (ended) *link = ended->next;
  pthread_mutex_unlock(&lock);
  free(ended);
  close((int)description->number);
  description->number = -1;
}

status cpu_allocate_shared(device *d, size_t size, void **memory, shared_memory *description) {
  (void)d;
  struct stat facts;
  offer *added = malloc(sizeof *added);
  int file = added ? memfd_create("weft-arena", MFD_CLOEXEC) : -1;
  *description = (shared_memory){.process = getpid(), .number = file};
  bool made = file >= 0 && fchmod(file, 0600) == 0 && ftruncate(file, (off_t)size) == 0 && fstat(file, &facts) == 0;
  status result =
      made ? map_file(file, size, memory) : FAIL(ERROR_SYSTEM, "cannot make shared memory: %s", strerror(errno));
  if (result != OK) return free(added), cpu_stop_sharing(description), result;
  memcpy(description->handle, &facts.st_ino, sizeof facts.st_ino);
  pthread_mutex_lock(&lock);
  *added = (offer){offers, {*memory, size, *description}};
  offers = added;
  pthread_mutex_unlock(&lock);
  return OK;
}

static bool is_described(const struct stat *facts, const shared_memory *description, size_t size) {
  return (size_t)facts->st_size == size && memcmp(&facts->st_ino, description->handle, sizeof facts->st_ino) == 0;
}

/* The number may name another file by now, which is not even to be opened. */
status cpu_map_shared(device *d, const shared_memory *description, size_t size, void **memory) {
  (void)d;
  char path[64];
  struct stat facts;
  snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)description->process, (int)description->number);
  if (stat(path, &facts) != 0 || !is_described(&facts, description, size))
    return FAIL(ERROR_UNAVAILABLE, "%s is not its arena; ranks must be of one user and see each other's processes",
                path);
  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return FAIL(ERROR_SYSTEM, "cannot open %s: %s", path, strerror(errno));
  status result = fstat(file, &facts) == 0 && is_described(&facts, description, size)
                      ? map_file(file, size, memory)
                      : FAIL(ERROR_UNAVAILABLE, "%s is no longer its arena", path);
  close(file);
  return result;
}

static bool find_offer(const void *address, allocation *result) {
  pthread_mutex_lock(&lock);
  const offer *o = offers;
  while (o && (uintptr_t)address - (uintptr_t)o->memory.base >= o->memory.size) o = o->next;
  if (o) *result = o->memory;
  pthread_mutex_unlock(&lock);
  return o != NULL;
}

status cpu_describe(device *d, const void *address, allocation *result) {
  (void)d;
  return find_offer(address, result) ? OK : FAIL(ERROR_UNAVAILABLE, "it does not come from weft_mem_alloc");
}

uint64_t cpu_identify(device *d, const void *address) {
  (void)d;
  allocation found;
  uint64_t inode = 0;
  if (find_offer(address, &found)) memcpy(&inode, found.description.handle, sizeof inode);
  return inode;
}
