/* Lets the ranks of a process that exits with status 0 leave in order, though it has not destroyed their communicators.
 * Otherwise their peers would see a death, which also fails the calls that no longer need them. */
#include <stdlib.h>

#include "runtime/comm/bootstrap_rank.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list, and is held across a fork */
static bootstrap_rank *watched_ranks;

static bool exits_with_success; /* only the thread that exits uses it */

static void take_lock(void) { pthread_mutex_lock(&lock); }

static void release_lock(void) { pthread_mutex_unlock(&lock); }

/* The ranks are still the parent's, and a child's exit says nothing of them. */
static void forget_ranks_in_child(void) {
  watched_ranks = NULL;
  release_lock();
}

static void note_exit_status(int exit_status, void *unused) {
  (void)unused;
  exits_with_success = exit_status == EXIT_SUCCESS;
}

/* A destructor runs after the program's own exit handlers, which may still make calls. Other threads may be running, so
 * nothing is freed. */
__attribute__((destructor)) static void leave_in_order(void) {
  if (!exits_with_success) return;

  take_lock();
  for (bootstrap_rank *each = watched_ranks; each; each = each->next_to_leave) {
    proxy_stop(each->comm.proxy);
    relay_stop(each->comm.windows.relay);
    heartbeat_leave(&each->heartbeat);
  }
  release_lock();
}

/* A rank has made sockets by now, so these handlers are younger than the fork guard's. A fork therefore takes the two
 * locks in the same order as leaving does. */
static void watch_process(void) {
  pthread_atfork(take_lock, release_lock, forget_ranks_in_child);
  on_exit(note_exit_status, NULL);
}

void bootstrap_rank_watch_exit(bootstrap_rank *self) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_process);

  take_lock();
  self->next_to_leave = watched_ranks;
  watched_ranks = self;
  release_lock();
}

void bootstrap_rank_unwatch_exit(bootstrap_rank *self) {
  take_lock();
  bootstrap_rank **place = &watched_ranks;
  while (*place && *place != self) place = &(*place)->next_to_leave;
  if (*place) *place = self->next_to_leave;
  release_lock();
}
