#include "runtime/bootstrap/rendezvous.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "interpreter/abi/launch.h"
#include "support/clock.h"

/* After a failure, ranks that come late are still told why for this long. */
static const uint64_t LINGER_NS = 2000000000;

typedef struct {
  listener listener;
  uint64_t deadline_ns;
  uint32_t ranks, first_rank, greeted, linked;
  int connections[MAX_RANKS];
  endpoint doors[MAX_RANKS];
  bool is_linked[MAX_RANKS];
  ruling failure;
  struct pollfd watched[LISTENER_POLL_ENTRIES + MAX_RANKS];
} meeting;

/* A ruling is far smaller than a socket's buffer, so this does not wait. */
static void tell(int connection, const ruling *r) {
  if (connection >= 0) socket_send(connection, r, sizeof *r, (wait_limit){0, -1});
}

static status check_greeting(const meeting *m, const hello_message *said) {
  if (said->version != PROTOCOL_VERSION)
    return FAIL(ERROR_MISMATCH, "rank %u speaks version %u of weft's protocol, but the unique id is of version %d",
                said->rank, said->version, PROTOCOL_VERSION);
  if (said->ranks > MAX_RANKS || said->rank >= said->ranks)
    return FAIL(ERROR_MISMATCH, "rank %u of %u cannot be", said->rank, said->ranks);
  if (m->ranks && said->ranks != m->ranks)
    return FAIL(ERROR_MISMATCH, "rank %u expects %u ranks, but rank %u expects %u", said->rank, said->ranks,
                m->first_rank, m->ranks);
  return m->connections[said->rank] < 0 ? OK : FAIL(ERROR_MISMATCH, "two ranks say that they are rank %u", said->rank);
}

static status seat(meeting *m, int *connection, const hello_message *said) {
  TRY(check_greeting(m, said));
  if (!m->greeted++) {
    m->ranks = said->ranks;
    m->first_rank = said->rank;
    m->deadline_ns = clock_ns() + said->timeout_ns;
  }
  m->connections[said->rank] = *connection;
  m->doors[said->rank] = said->listener;
  *connection = -1;
  for (uint32_t rank = 0; m->greeted == m->ranks && rank < m->ranks; rank++)
    tell(m->connections[rank], &(ruling){.parent = m->doors[tree_parent(rank)]});
  return OK;
}

static status hear_rank(meeting *m, uint32_t rank) {
  char linked;
  if (socket_receive(m->connections[rank], &linked, 1, (wait_limit){0, -1}) != OK || m->is_linked[rank])
    return FAIL(ERROR_PEER, "rank %u died or gave up during set-up", rank);
  m->is_linked[rank] = true;
  m->linked++;
  return OK;
}

static status time_out(const meeting *m) {
  if (!m->ranks) return FAIL(ERROR_TIMEOUT, "set-up timed out: the unique id expired before any rank used it");
  uint32_t rank = 0;
  bool all_came = m->greeted == m->ranks;
  /* A parent waits for its children, so the last rank that is not linked is the one that holds the others up. */
  for (uint32_t each = 0; each < m->ranks; each++)
    if (all_came ? !m->is_linked[each] : m->connections[each] < 0) rank = each;
  return FAIL(ERROR_TIMEOUT, "set-up timed out: rank %u %s", rank,
              all_came ? "has stopped responding" : "has not joined");
}

static status serve_once(meeting *m, int *newcomer) {
  hello_message said;
  listener_poll_entries(&m->listener, m->watched);
  for (uint32_t rank = 0; rank < m->ranks; rank++)
    m->watched[LISTENER_POLL_ENTRIES + rank] = (struct pollfd){m->connections[rank], POLLIN, 0};
  status polled = poll_until(m->watched, LISTENER_POLL_ENTRIES + m->ranks, m->deadline_ns);
  if (polled == ERROR_TIMEOUT || clock_ns() > m->deadline_ns) return time_out(m);
  TRY(polled);
  for (uint32_t rank = 0; rank < m->ranks; rank++)
    if (m->watched[LISTENER_POLL_ENTRIES + rank].revents) TRY(hear_rank(m, rank));
  while ((*newcomer = listener_accept(&m->listener, &said)) >= 0) TRY(seat(m, newcomer, &said));
  return OK;
}

static void tell_latecomers(meeting *m, int newcomer) {
  hello_message said;
  for (uint64_t end = clock_ns() + LINGER_NS; clock_ns() < end; newcomer = listener_accept(&m->listener, &said)) {
    tell(newcomer, &m->failure);
    m->greeted += newcomer >= 0;
    socket_close(&newcomer);
    listener_poll_entries(&m->listener, m->watched);
    if ((m->ranks && m->greeted >= m->ranks) || poll_until(m->watched, LISTENER_POLL_ENTRIES, end) != OK) return;
  }
  socket_close(&newcomer);
}

static void *serve(void *argument) {
  meeting *m = argument;
  int newcomer = -1;
  status result = OK;
  while (result == OK && (!m->ranks || m->linked < m->ranks)) result = serve_once(m, &newcomer);
  m->failure.status = result;
  if (result != OK) snprintf(m->failure.message, sizeof m->failure.message, "%s", error_message());
  /* Rank 0 hears last: this thread is as a rule in its process, which may exit on a failure. */
  for (uint32_t rank = m->ranks; rank--;) {
    tell(m->connections[rank], &m->failure);
    socket_close(&m->connections[rank]);
  }
  if (result != OK) tell_latecomers(m, newcomer);
  listener_close(&m->listener);
  free(m);
  return NULL;
}

status rendezvous_start(uint64_t timeout_ns, meeting_point *where) {
  memset(where, 0, sizeof *where);
  memcpy(where->magic, MEETING_MAGIC, sizeof where->magic);
  if (getentropy(&where->secret, sizeof where->secret) != 0)
    return FAIL(ERROR_SYSTEM, "cannot make a secret: %s", strerror(errno));
  meeting *m = calloc(1, sizeof *m);
  if (!m) return FAIL(ERROR_MEMORY, "out of memory for a unique id");
  memset(m->connections, 0xff, sizeof m->connections);
  m->deadline_ns = clock_ns() + timeout_ns;
  status result = listener_open(&m->listener, where->secret);
  where->listener = m->listener.where;
  pthread_t thread;
  int error = result == OK ? pthread_create(&thread, NULL, serve, m) : 0;
  if (result == OK && !error) return pthread_detach(thread), OK;
  listener_close(&m->listener);
  free(m);
  return error ? FAIL(ERROR_SYSTEM, "cannot start a thread: %s", strerror(error)) : result;
}
