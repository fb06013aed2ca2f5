#include "tests/support/scripted_rank/fault.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "interpreter/abi/control.h"
#include "runtime/bootstrap/event_link.h"
#include "support/clock.h"
#include "support/parse.h"
#include "support/thread.h"

enum {
  MAX_DESCRIPTORS = 512,
  FAILURE_STATUS = 3,
  PAUSE_NS = 20000000,
};

typedef struct {
  const char *name;
  void (*strike)(void);
  bool may_need_locks; /* The thread that has reached the moment then waits for it only for a pause. */
} fault_kind;

/* The fault strikes from a thread of its own, as it would in a program. Once that runs, the first three are constant.
 */
static struct {
  const fault_kind *kind;
  uint64_t moment, choice;

  bool is_prepared;
  pthread_t thread;
  sem_t is_due, has_struck;

  /* These publish nothing. */
  atomic_bool is_counting, withholds_failures;
  atomic_uint_fast64_t calls;
} fault;

/* ---- The faults. */

static void die(void) { kill(getpid(), SIGKILL); }

static void stop(void) { kill(getpid(), SIGSTOP); }

static void exit_with_success(void) { exit(EXIT_SUCCESS); }

static void exit_with_failure(void) { exit(FAILURE_STATUS); }

static int socket_option(int descriptor, int option) {
  int value;
  socklen_t size = sizeof value;
  return getsockopt(descriptor, SOL_SOCKET, option, &value, &size) == 0 ? value : -1;
}

/* The child checks that it holds none of weft's ports, and runs the exit handlers. */
static void fork_and_wait(void) {
  pid_t child = fork();
  if (child == 0) {
    for (int descriptor = 0; descriptor < MAX_DESCRIPTORS; descriptor++)
      if (socket_option(descriptor, SO_DOMAIN) == AF_INET) abort();
    exit(EXIT_SUCCESS);
  }

  int wait_status;
  if (waitpid(child, &wait_status, 0) != child || wait_status != 0) abort();
}

/* The child lives until the script ends. */
static void fork_and_die(void) {
  if (fork() == 0) {
    close(STDOUT_FILENO);
    poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, -1);
    _exit(EXIT_SUCCESS);
  }
  die();
}

static bool is_link(int descriptor, int domain) {
  if (socket_option(descriptor, SO_DOMAIN) != domain || socket_option(descriptor, SO_ACCEPTCONN)) return false;

  struct sockaddr_storage peer;
  return domain == AF_UNIX || getpeername(descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0;
}

/* Returns a copy of the chosen link's descriptor, since another thread may close that meanwhile, or -1. */
static int choose_link(int domain) {
  int links[MAX_DESCRIPTORS];
  uint64_t count = 0;
  for (int descriptor = 0; descriptor < MAX_DESCRIPTORS; descriptor++)
    if (is_link(descriptor, domain)) links[count++] = descriptor;
  return count ? fcntl(links[fault.choice % count], F_DUPFD_CLOEXEC, 0) : -1;
}

/* Both ends of one TCP connection find it reset, as after a firewall has dropped it. */
static void cut_connection(void) {
  int link = choose_link(AF_INET);
  if (link < 0) return;

  const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
  if (is_link(link, AF_INET) && connect(link, &nowhere, sizeof nowhere) != 0) abort();
  close(link);
}

/* The same once an answer has arrived on the connection, which is lost with it. */
static void lose_answer(void) {
  struct pollfd answer = {.fd = choose_link(AF_INET), .events = POLLIN};
  if (answer.fd < 0 || poll(&answer, 1, -1) != 1) abort();
  close(answer.fd);
  cut_connection();
}

/* The stand-ins for a NIC carry their data over Unix sockets. */
static void cut_wire(void) {
  int link = choose_link(AF_UNIX);
  if (link < 0) return;

  if (is_link(link, AF_UNIX)) shutdown(link, SHUT_RDWR);
  close(link);
}

/* From now on the rank passes on who has gone, but not the failure that follows. Others see the same while its
 * heartbeat's thread is held up between the two. */
static void withhold_failures(void) { fault.withholds_failures = true; }

static bool is_withheld(const void *data, size_t size) {
  peer_event event;
  if (!fault.withholds_failures || size != sizeof event) return false;

  memcpy(&event, data, sizeof event);
  return event.kind == FAILURE_DIED;
}

static const fault_kind kinds[] = {
    {.name = "kill", .strike = die},
    {.name = "stop", .strike = stop},
    {.name = "exit", .strike = exit_with_success, .may_need_locks = true},
    {.name = "fail", .strike = exit_with_failure, .may_need_locks = true},
    {.name = "fork", .strike = fork_and_wait, .may_need_locks = true},
    {.name = "fork-and-kill", .strike = fork_and_die, .may_need_locks = true},
    {.name = "cut", .strike = cut_connection},
    {.name = "cut-wire", .strike = cut_wire},
    {.name = "lose-answer", .strike = lose_answer},
    {.name = "withhold-failures", .strike = withhold_failures},
};

/* ---- The moment. */

static void *strike_when_due(void *unused) {
  sem_wait(&fault.is_due);
  dprintf(STDOUT_FILENO, "struck %" PRIu64 " %" PRIu64 "\n", clock_ns(), min_u64(fault.calls, fault.moment));
  fault.kind->strike();
  sem_post(&fault.has_struck);
  return unused;
}

status fault_prepare(const char *name, uint64_t moment, uint64_t choice) {
  for (size_t i = 0; i < COUNT_OF(kinds); i++)
    if (same_name(name, kinds[i].name)) fault.kind = &kinds[i];
  if (!fault.kind) return FAIL(ERROR_ARGUMENT, "there is no fault called \"%s\"", name);

  fault.moment = moment;
  fault.choice = choice;

  sem_init(&fault.is_due, 0, 0);
  sem_init(&fault.has_struck, 0, 0);
  return thread_start(&fault.thread, &fault.is_prepared, strike_when_due, NULL);
}

void fault_begin_step(void) {
  if (fault.moment == 0) fault_end_step();
  fault.is_counting = fault.is_prepared;
}

void fault_end_step(void) {
  if (!fault.is_prepared) return;

  fault.is_prepared = false;
  fault.is_counting = false;
  sem_post(&fault.is_due);
  pthread_join(fault.thread, NULL);
}

/* Counts a call that has succeeded or is under way, and passes its result on. */
static ssize_t counted(ssize_t result) {
  if ((result < 0 && errno != EINPROGRESS) || !fault.is_counting || ++fault.calls != fault.moment) return result;

  int error = errno;
  struct timespec deadline = timespec_of(clock_ns() + PAUSE_NS);
  sem_post(&fault.is_due);
  if (fault.kind->may_need_locks)
    sem_clockwait(&fault.has_struck, CLOCK_MONOTONIC, &deadline);
  else
    sem_wait(&fault.has_struck);

  errno = error;
  return result;
}

/* The linker sends weft's calls of these functions here. */
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define COUNT_CALLS(type, name, parameters, arguments)                                                                 \
  type __real_##name parameters;                                                                                       \
  type __wrap_##name parameters { return (type)counted(__real_##name arguments); }

COUNT_CALLS(int, close, (int descriptor), (descriptor))
COUNT_CALLS(int, connect, (int socket, const struct sockaddr *peer, socklen_t size), (socket, peer, size))
COUNT_CALLS(int, sched_yield, (void), ())
COUNT_CALLS(int, shutdown, (int socket, int how), (socket, how))
COUNT_CALLS(ssize_t, recv, (int socket, void *data, size_t size, int flags), (socket, data, size, flags))
COUNT_CALLS(ssize_t, sendmsg, (int socket, const struct msghdr *message, int flags), (socket, message, flags))

ssize_t __real_send(int socket, const void *data, size_t size, int flags);
ssize_t __wrap_send(int socket, const void *data, size_t size, int flags) {
  return is_withheld(data, size) ? (ssize_t)size : counted(__real_send(socket, data, size, flags));
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
