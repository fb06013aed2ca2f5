#include "runtime/bootstrap/fork_guard.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "support/common.h"

/* This is Linux's usual ceiling on open files. The part of the table that is never used takes no memory. */
enum { MAX_DESCRIPTORS = 1 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* It guards the two below, and is held across a fork. */
static bool is_guarded[MAX_DESCRIPTORS];
static int highest_guarded;

static void take_lock(void) { pthread_mutex_lock(&lock); }

static void release_lock(void) { pthread_mutex_unlock(&lock); }

/* The number stays taken, since the child's copy of a communicator still holds it and may close it. */
static void replace_with_blank(int descriptor) {
  close(descriptor);
  int blank = open("/", O_PATH | O_CLOEXEC);
  if (blank < 0 || blank == descriptor) return;

  dup3(blank, descriptor, O_CLOEXEC);
  close(blank);
}

static void drop_sockets_in_child(void) {
  for (int descriptor = 0; descriptor <= highest_guarded; descriptor++) {
    if (!is_guarded[descriptor]) continue;
    is_guarded[descriptor] = false;
    replace_with_blank(descriptor);
  }
  release_lock();
}

static void watch_forks(void) { pthread_atfork(take_lock, release_lock, drop_sockets_in_child); }

void fork_guard_begin(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  take_lock();
}

int fork_guard_end(int opened) {
  int error = errno;
  if (opened >= 0 && opened < MAX_DESCRIPTORS) {
    is_guarded[opened] = true;
    if (opened > highest_guarded) highest_guarded = opened;
  }

  release_lock();
  errno = error;
  return opened;
}

void fork_guard_close(int descriptor) {
  fork_guard_begin();
  if (descriptor < MAX_DESCRIPTORS) is_guarded[descriptor] = false;
  close(descriptor);
  release_lock();
}
