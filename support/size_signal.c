#include "support/size_signal.h"

#include <errno.h>
#include <signal.h>
#include <time.h>

static sigset_t only_size_signal(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGXFSZ);
  return set;
}

size_signal_state size_signal_suppress(void) {
  sigset_t wanted = only_size_signal(), before;
  pthread_sigmask(SIG_BLOCK, &wanted, &before);
  return (size_signal_state){.was_blocked = sigismember(&before, SIGXFSZ) == 1};
}

void size_signal_restore(size_signal_state before) {
  if (before.was_blocked) return;
  int error = errno;

  /* The signal goes to the thread that wrote, where it is pending until it is taken. */
  sigset_t wanted = only_size_signal();
  const struct timespec no_wait = {0};
  sigtimedwait(&wanted, NULL, &no_wait);
  pthread_sigmask(SIG_UNBLOCK, &wanted, NULL);
  errno = error;
}
