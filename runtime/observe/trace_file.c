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

/* Locks are on these bytes: all who have the file open share the first, and a writer holds the second. */
enum { LOCK_OPEN, LOCK_WRITING };

static const char HEAD[] = "{\"baseTimeNanoseconds\": ", TAIL[] = "\n]}\n";

static bool lock(const trace_file *file, int command, short type, off_t which) {
  struct flock range = {.l_type = type, .l_start = which, .l_len = 1};
  int result;
  while ((result = fcntl(file->descriptor, command, &range)) != 0 && errno == EINTR) continue;
  return result == 0;
}

static status failure(const trace_file *file) {
  return FAIL(ERROR_FILE, "cannot write the trace %s: %s", file->path, strerror(errno));
}

static bool write_at(const trace_file *file, const char *text, size_t size, off_t at) {
  for (ssize_t wrote; size; text += wrote, at += wrote, size -= (size_t)wrote)
    if ((wrote = pwrite(file->descriptor, text, size, at)) <= 0) return false;
  return true;
}

static status begin_or_join(trace_file *file) {
  static atomic_uint_fast64_t last_path;
  char text[256] = "";
  uint64_t path = hash_bytes(file->path, strlen(file->path));
  bool is_new = atomic_exchange(&last_path, path) != path && lock(file, F_OFD_SETLK, F_WRLCK, LOCK_OPEN);
  if (!lock(file, F_OFD_SETLKW, F_RDLCK, LOCK_OPEN) || pread(file->descriptor, text, sizeof text - 1, 0) < 0)
    return failure(file);
  if (!is_new && strncmp(text, HEAD, strlen(HEAD)) == 0) {
    file->base_ns = strtoull(text + strlen(HEAD), NULL, 10);
    return OK;
  }
  file->base_ns = wall_clock_ns();
  snprintf(text, sizeof text,
           "%s%" PRIu64 ", \"displayTimeUnit\": \"ns\", \"traceEvents\": [\n"
           "{\"ph\": \"M\", \"name\": \"process_sort_index\", \"pid\": 0, \"args\": {\"sort_index\": 0}}%s",
           HEAD, file->base_ns, TAIL);
  return ftruncate(file->descriptor, 0) == 0 && write_at(file, text, strlen(text), 0) ? OK : failure(file);
}

status trace_file_open(const char *path, trace_file *file) {
  *file = (trace_file){open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666), path, 0};
  if (file->descriptor < 0 || !lock(file, F_OFD_SETLKW, F_WRLCK, LOCK_WRITING)) return failure(file);
  status result = begin_or_join(file);
  lock(file, F_OFD_SETLK, F_UNLCK, LOCK_WRITING);
  return result;
}

/* What does not fit is taken back. */
static status replace_tail(const trace_file *file, bytes events) {
  struct stat facts;
  if (fstat(file->descriptor, &facts) != 0) return failure(file);
  off_t end = facts.st_size - (off_t)strlen(TAIL);
  if (write_at(file, events.at, events.size, end) && write_at(file, TAIL, strlen(TAIL), end + (off_t)events.size))
    return OK;
  status result = failure(file);
  if (ftruncate(file->descriptor, facts.st_size) == 0) write_at(file, TAIL, strlen(TAIL), end);
  return result;
}

status trace_file_add(const trace_file *file, bytes events) {
  if (!lock(file, F_OFD_SETLKW, F_WRLCK, LOCK_WRITING)) return failure(file);
  status result = replace_tail(file, events);
  lock(file, F_OFD_SETLK, F_UNLCK, LOCK_WRITING);
  return result;
}

void trace_file_close(trace_file *file) {
  if (file->descriptor >= 0) close(file->descriptor);
}
