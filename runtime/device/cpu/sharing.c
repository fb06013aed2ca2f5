/* Shared memory is a file with no name. A peer opens it as /proc/PROCESS/fd/NUMBER, which only the same user can do.
 * Descriptors are reused, so a description also holds the inode, which tells the file from any later one. */
#include "runtime/device/cpu/sharing.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/size_signal.h"

enum { NO_FILE = -1, MAX_PROC_PATH_BYTES = 64 };

/* Memory that this process has made and is still sharing. */
typedef struct shared_file {
  struct shared_file *next;
  allocation memory;
} shared_file;

static shared_file *shared_files;
static pthread_mutex_t shared_files_lock = PTHREAD_MUTEX_INITIALIZER;

static status map_file(int file, size_t size, void **memory) {
  void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED)
    return FAIL(ERROR_MEMORY, "cannot map %zu bytes of shared memory: %s", size, strerror(errno));

  *memory = mapped;
  return OK;
}

/* Explains errno. */
static status cannot_make_memory(void) { return FAIL(ERROR_SYSTEM, "cannot make shared memory: %s", strerror(errno)); }

static status resize_file(int file, size_t size) {
  size_signal_state before = size_signal_suppress();
  bool is_resized = ftruncate(file, (off_t)size) == 0;
  size_signal_restore(before);

  if (is_resized) return OK;
  if (errno != EFBIG) return cannot_make_memory();
  return FAIL(ERROR_SYSTEM, "cannot make %zu bytes of shared memory, which counts as a file; raise ulimit -f", size);
}

/* Makes and maps a zeroed file. After a failure too, the description holds the descriptor if there is one. */
static status create_file(size_t size, void **memory, shared_memory *description) {
  int file = memfd_create("weft-arena", MFD_CLOEXEC);
  if (file < 0) return cannot_make_memory();
  description->number = file;

  struct stat attributes;
  if (fchmod(file, S_IRUSR | S_IWUSR) != 0) return cannot_make_memory();
  TRY(resize_file(file, size));
  if (fstat(file, &attributes) != 0) return cannot_make_memory();
  memcpy(description->handle, &attributes.st_ino, sizeof attributes.st_ino);

  return map_file(file, size, memory);
}

status cpu_allocate_shared(device *base, size_t size, void **memory, shared_memory *description) {
  (void)base;
  *description = (shared_memory){.process = getpid(), .number = NO_FILE};
  shared_file *entry = malloc(sizeof *entry);
  if (!entry) return cannot_make_memory();

  status result = create_file(size, memory, description);
  if (result != OK) {
    free(entry);
    cpu_stop_sharing(description);
    return result;
  }

  allocation made = {.base = *memory, .size = size, .description = *description};
  memcpy(&made.identity, description->handle, sizeof made.identity);

  pthread_mutex_lock(&shared_files_lock);
  *entry = (shared_file){.next = shared_files, .memory = made};
  shared_files = entry;
  pthread_mutex_unlock(&shared_files_lock);
  return OK;
}

void cpu_stop_sharing(shared_memory *description) {
  if (description->number < 0) return;

  pthread_mutex_lock(&shared_files_lock);
  shared_file **link = &shared_files;
  while (*link && (*link)->memory.description.number != description->number) link = &(*link)->next;
  shared_file *entry = *link;
  if (entry) *link = entry->next;
  pthread_mutex_unlock(&shared_files_lock);

  free(entry);
  close((int)description->number);
  description->number = NO_FILE;
}

static bool is_described_file(const struct stat *attributes, const shared_memory *description, size_t size) {
  bool has_same_inode = memcmp(&attributes->st_ino, description->handle, sizeof attributes->st_ino) == 0;
  return has_same_inode && (size_t)attributes->st_size == size;
}

status cpu_map_shared(device *base, const shared_memory *description, size_t size, void **memory) {
  (void)base;
  char path[MAX_PROC_PATH_BYTES];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)description->process, (int)description->number);

  /* The descriptor may name another file by this time, and merely opening that one could have effects. */
  struct stat attributes;
  if (stat(path, &attributes) != 0 || !is_described_file(&attributes, description, size))
    return FAIL(ERROR_UNAVAILABLE, "%s is not its arena; ranks must be of one user and see each other's processes",
                path);

  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return FAIL(ERROR_SYSTEM, "cannot open %s: %s", path, strerror(errno));

  /* It may also have changed between the check and the opening. */
  bool is_same_file = fstat(file, &attributes) == 0 && is_described_file(&attributes, description, size);
  status result =
      is_same_file ? map_file(file, size, memory) : FAIL(ERROR_UNAVAILABLE, "%s is no longer its arena", path);
  close(file);
  return result;
}

/* An address below the base wraps around to a large offset. */
static bool holds_address(const allocation *memory, const void *address) {
  return (uintptr_t)address - (uintptr_t)memory->base < memory->size;
}

static bool find_allocation(const void *address, allocation *result) {
  pthread_mutex_lock(&shared_files_lock);
  const shared_file *entry = shared_files;
  while (entry && !holds_address(&entry->memory, address)) entry = entry->next;

  bool is_found = entry != NULL;
  if (is_found) *result = entry->memory;
  pthread_mutex_unlock(&shared_files_lock);
  return is_found;
}

status cpu_export_allocation(device *base, const void *address, size_t size, allocation *result) {
  (void)base;
  (void)size;
  return find_allocation(address, result) ? OK : FAIL(ERROR_UNAVAILABLE, "it does not come from weft_mem_alloc");
}

uint64_t cpu_allocation_id(device *base, const void *address) {
  (void)base;
  allocation found;
  return find_allocation(address, &found) ? found.identity : 0;
}
