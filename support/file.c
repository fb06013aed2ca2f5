#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/size_signal.h"

static status cannot(const char *verb, const char *path) {
  return FAIL(ERROR_FILE, "cannot %s %s: %s", verb, path, strerror(errno));
}

/* Once memory has run out, a stream is still read on, since it may be one that is too large in any case. */
static status read_all(arena *memory, int file, const char *path, size_t limit, bytes *content) {
  struct stat facts;
  if (fstat(file, &facts) != 0) return cannot("read", path);
  size_t expected = S_ISREG(facts.st_mode) ? (size_t)facts.st_size : 0, capacity = 0, size = 0, wanted;
  char *data = NULL, spare[1 << 16];
  bool fits = true;
  while (max_u64(size, expected) <= limit) {
    if (fits && size == capacity) {
      wanted = min_u64(max_u64(expected, capacity * 2 + 4096), limit) + 1;
      char *larger = arena_resize(memory, data, wanted, 1);
      if ((fits = larger != NULL)) data = larger, capacity = wanted;
    }
    if (!fits && (expected || limit > UINT32_MAX)) return ERROR_MEMORY;
    ssize_t got = fits ? read(file, data + size, capacity - size) : read(file, spare, sizeof spare);
    if (got < 0 && errno != EINTR) return cannot("read", path);
    if (got > 0) size += (size_t)got;
    if (got == 0 && fits) data[size] = 0, *content = (bytes){data, size};
    if (got == 0) return fits ? OK : ERROR_MEMORY;
  }
  return FAIL(ERROR_LIMIT, "the file is larger than the limit of %zu bytes", limit);
}

status file_read(arena *memory, const char *path, size_t limit, bytes *content) {
  if (strcmp(path, "-") == 0) return read_all(memory, STDIN_FILENO, "standard input", limit, content);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return cannot("open", path);
  status result = read_all(memory, file, path, limit, content);
  close(file);
  return result;
}

static bool write_all(int file, const bytes *pieces, size_t count) {
  for (size_t i = 0; i < count; i++) {
    for (size_t done = 0; done < pieces[i].size;) {
      ssize_t wrote = write(file, pieces[i].at + done, pieces[i].size - done);
      if (wrote < 0 && errno != EINTR) return false;
      if (wrote > 0) done += (size_t)wrote;
    }
  }
  return true;
}

static status write_and_close(int file, const char *path, const bytes *pieces, size_t count) {
  if (file < 0) return cannot("write", path);
  size_signal_state before = size_signal_suppress();
  status result = write_all(file, pieces, count) ? OK : cannot("write", path);
  size_signal_restore(before);
  return close(file) != 0 && result == OK ? cannot("write", path) : result;
}

bool file_is_standard_output(const char *path) {
  struct stat named, own;
  return stat(path, &named) == 0 && fstat(STDOUT_FILENO, &own) == 0 && named.st_dev == own.st_dev &&
         named.st_ino == own.st_ino;
}

status file_write(const char *path, const bytes *pieces, size_t count) {
  if (file_is_standard_output(path)) return write_and_close(dup(STDOUT_FILENO), path, pieces, count);
  struct stat facts;
  bool exists = stat(path, &facts) == 0;
  if (exists && !S_ISREG(facts.st_mode)) return write_and_close(open(path, O_WRONLY | O_CLOEXEC), path, pieces, count);

  char resolved[PATH_MAX], draft[PATH_MAX + 32];
  const char *target = exists && realpath(path, resolved) ? resolved : path;
  snprintf(draft, sizeof draft, "%s.%d.partial", target, (int)getpid());
  int file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? facts.st_mode & 0777 : 0666);
  if (exists && file >= 0) fchmod(file, facts.st_mode & 0777); /* whatever the umask */
  status result = write_and_close(file, path, pieces, count);
  if (result == OK && rename(draft, target) != 0) result = cannot("write", path);
  if (result != OK && file >= 0) unlink(draft);
  return result;
}

status file_check_writable(const char *path) {
  struct stat facts;
  char folder[PATH_MAX];
  if (file_is_standard_output(path) || (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))) return OK;
  if (!realpath(path, folder)) snprintf(folder, sizeof folder, "%s", path);
  return access(dirname(folder), W_OK | X_OK) == 0 ? OK : cannot("write", path);
}
