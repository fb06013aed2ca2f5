#include "runtime/observe/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/phrase.h"
#include "support/size_signal.h"

/* The bytes of the file that are locked. All who have it open share the first, and a writer holds the second. */
enum { LOCK_OPEN, LOCK_WRITING };

enum { LOCK_RETRY_NS = 200000 };

static const char HEAD[] = "{\"baseTimeNanoseconds\": ";
static const char TAIL[] = "\n]}\n";

static status system_failure(const trace_file *file) {
  return FAIL(ERROR_FILE, "cannot write the trace %s: %s", file->path, strerror(errno));
}

/* Never waits. The type F_UNLCK unlocks. */
static bool try_lock(const trace_file *file, short type, off_t which) {
  struct flock range = {.l_type = type, .l_start = which, .l_len = 1};
  return fcntl(file->descriptor, F_OFD_SETLK, &range) == 0;
}

static status file_size(const trace_file *file, off_t *size) {
  struct stat facts;
  if (fstat(file->descriptor, &facts) != 0) return system_failure(file);
  *size = facts.st_size;
  return OK;
}

/* While the file grows, the other writers are merely busy, and the time starts again. */
static status lock(const trace_file *file, short type, off_t which) {
  off_t last_size = -1;
  uint64_t deadline = 0;
  while (!try_lock(file, type, which)) {
    if (errno != EAGAIN && errno != EACCES && errno != EINTR) return system_failure(file);

    off_t size = 0;
    TRY(file_size(file, &size));
    if (size != last_size) deadline = clock_ns() + file->lock_timeout_ns;
    last_size = size;
    if (clock_ns() > deadline)
      return FAIL(ERROR_FILE, "cannot write the trace %s: another writer has held its lock for %g s", file->path,
                  (double)file->lock_timeout_ns / 1e9);
    sleep_ns(LOCK_RETRY_NS);
  }
  return OK;
}

static bool write_at(const trace_file *file, bytes text, off_t position) {
  size_t done = 0;
  while (done < text.size) {
    size_signal_state before = size_signal_suppress();
    ssize_t wrote = pwrite(file->descriptor, text.at + done, text.size - done, position + (off_t)done);
    size_signal_restore(before);
    if (wrote <= 0) return false;
    done += (size_t)wrote;
  }
  return true;
}

static bytes bytes_of(const char *text) { return (bytes){text, strlen(text)}; }

static status start_anew(trace_file *file) {
  file->base_ns = wall_clock_ns();
  phrase empty =
      phrase_of("%s%" PRIu64 ", \"displayTimeUnit\": \"ns\", \"traceEvents\": [\n"
                "{\"ph\": \"M\", \"name\": \"process_sort_index\", \"pid\": 0, \"args\": {\"sort_index\": 0}}%s",
                HEAD, file->base_ns, TAIL);
  if (ftruncate(file->descriptor, 0) != 0 || !write_at(file, bytes_of(empty.text), 0)) return system_failure(file);
  return OK;
}

/* The caller holds the writer's lock. */
static status start_or_join(trace_file *file) {
  /* A process that makes one communicator after another adds them all to one trace. The exchange publishes nothing. */
  static atomic_uint_fast64_t last_path;
  uint64_t path = hash_bytes(file->path, strlen(file->path));
  bool was_opened_last = atomic_exchange(&last_path, path) == path;

  /* The exclusive lock can be had only if nobody else has the file open. */
  bool is_new_job = !was_opened_last && try_lock(file, F_WRLCK, LOCK_OPEN);
  TRY(lock(file, F_RDLCK, LOCK_OPEN));

  phrase start = {""};
  if (pread(file->descriptor, start.text, sizeof start.text - 1, 0) < 0) return system_failure(file);
  if (is_new_job || strncmp(start.text, HEAD, strlen(HEAD)) != 0) return start_anew(file);
  file->base_ns = strtoull(start.text + strlen(HEAD), NULL, 10);
  return OK;
}

status trace_file_open(const char *path, uint64_t lock_timeout_ns, trace_file *file) {
  *file = (trace_file){.path = path, .lock_timeout_ns = lock_timeout_ns};
  file->descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
  if (file->descriptor < 0) return system_failure(file);

  TRY(lock(file, F_WRLCK, LOCK_WRITING));
  status result = start_or_join(file);
  try_lock(file, F_UNLCK, LOCK_WRITING);
  return result;
}

void trace_file_close(trace_file *file) {
  if (file->descriptor >= 0) close(file->descriptor);
}

/* The caller holds the writer's lock. */
static status insert_before_tail(const trace_file *file, bytes events) {
  off_t size = 0;
  TRY(file_size(file, &size));
  off_t tail = size - (off_t)strlen(TAIL);
  if (write_at(file, events, tail) && write_at(file, bytes_of(TAIL), tail + (off_t)events.size)) return OK;

  status failure = system_failure(file);
  if (ftruncate(file->descriptor, size) == 0) write_at(file, bytes_of(TAIL), tail);
  return failure;
}

status trace_file_add(const trace_file *file, bytes events) {
  TRY(lock(file, F_WRLCK, LOCK_WRITING));
  status result = insert_before_tail(file, events);
  try_lock(file, F_UNLCK, LOCK_WRITING);
  return result;
}

/* Reads the number that follows `prefix` on the first line that starts so. Each event has a line of its own. */
static status find_number(const trace_file *file, const char *prefix, bool *found, int64_t *number) {
  FILE *stream = fopen(file->path, "re");
  if (!stream) return system_failure(file);

  char *line = NULL;
  size_t capacity = 0;
  *found = false;
  while (!*found && getline(&line, &capacity, stream) >= 0) *found = strncmp(line, prefix, strlen(prefix)) == 0;
  if (*found) *number = strtoll(line + strlen(prefix), NULL, 10);

  free(line);
  fclose(stream);
  return OK;
}

status trace_file_share_timer_offset(const trace_file *file, uint64_t gpu, int64_t *offset_ns) {
  phrase prefix = phrase_of("{\"ph\": \"M\", \"name\": \"gpu_timer\", \"pid\": 0, \"args\": {\"gpu\": \"%016" PRIx64
                            "\", \"offset_ns\": ",
                            gpu);
  phrase event = phrase_of(",\n%s%" PRId64 "}}", prefix.text, *offset_ns);

  TRY(lock(file, F_WRLCK, LOCK_WRITING));
  bool found = false;
  status result = find_number(file, prefix.text, &found, offset_ns);
  if (result == OK && !found) result = insert_before_tail(file, bytes_of(event.text));
  try_lock(file, F_UNLCK, LOCK_WRITING);
  return result;
}
