#include "runtime/bootstrap/socket.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/settings.h"

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC, NS_PER_MILLISECOND = 1000000 };

static const uint64_t UNUSABLE_INTERFACE = UINT64_MAX;

static status fail_with_errno(const char *action) {
  return FAIL(ERROR_SYSTEM, "cannot %s: %s", action, strerror(errno));
}

status poll_check_count(size_t count) {
  struct rlimit open_files;
  if (getrlimit(RLIMIT_NOFILE, &open_files) == 0 && count > open_files.rlim_cur)
    return FAIL(ERROR_SYSTEM, "cannot wait on %zu sockets; raise ulimit -n", count);
  return OK;
}

status poll_until(struct pollfd *entries, size_t count, uint64_t deadline_ns) {
  for (;;) {
    uint64_t left_ns = minus_or_zero(deadline_ns, clock_ns());
    int left_ms = (int)min_u64(divide_up(left_ns, NS_PER_MILLISECOND), INT32_MAX);
    int ready = poll(entries, count, left_ms);
    if (ready > 0) return OK;

    if (ready < 0 && errno == EINVAL) TRY(poll_check_count(count));
    if (ready < 0 && errno != EINTR) return fail_with_errno("wait on a socket");
    if (left_ns == 0) return FAIL(ERROR_TIMEOUT, "timed out");
  }
}

/* A socket that is ready wins over an interrupt that comes at the same time. */
static status wait_for_socket(int connection, short events, wait_limit limit) {
  struct pollfd entries[] = {{.fd = connection, .events = events}, poll_for_input(limit.interrupt)};
  TRY(poll_until(entries, COUNT_OF(entries), limit.deadline_ns));
  return entries[0].revents ? OK : FAIL(ERROR_ABORTED, "interrupted");
}

/* Lower is better. Interfaces are ordered as the setting's patterns are, and within a pattern the loopback is last. */
static uint64_t interface_order(const struct ifaddrs *interface) {
  bool has_ipv4 = interface->ifa_addr && interface->ifa_addr->sa_family == AF_INET;
  if (!has_ipv4 || !(interface->ifa_flags & IFF_UP)) return UNUSABLE_INTERFACE;

  uint32_t pattern = setting_preference(SETTING_INTERFACE, interface->ifa_name, interface->ifa_name);
  if (pattern == NONE) return UNUSABLE_INTERFACE;
  return pair_key(pattern, interface->ifa_flags & IFF_LOOPBACK);
}

static status choose_interface(struct in_addr *address) {
  if (strcmp(setting_value(SETTING_INTERFACE), "lo") == 0) {
    address->s_addr = htonl(INADDR_LOOPBACK);
    return OK;
  }

  struct ifaddrs *interfaces;
  if (getifaddrs(&interfaces) != 0) return fail_with_errno("list the network interfaces");

  uint64_t best_order = UNUSABLE_INTERFACE;
  for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
    uint64_t order = interface_order(interface);
    if (order >= best_order) continue;
    best_order = order;
    *address = ((const struct sockaddr_in *)interface->ifa_addr)->sin_addr;
  }
  freeifaddrs(interfaces);

  if (best_order == UNUSABLE_INTERFACE)
    return FAIL(ERROR_ARGUMENT, "%s is \"%s\", which is no interface with an IPv4 address",
                setting_name(SETTING_INTERFACE), setting_value(SETTING_INTERFACE));
  return OK;
}

status socket_listen(int *listening, endpoint *address) {
  /* The port stays 0, so the system picks one, and getsockname tells which. */
  struct sockaddr_in bound = {.sin_family = AF_INET};
  socklen_t size = sizeof bound;
  TRY(choose_interface(&bound.sin_addr));

  *listening = socket(AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0);
  if (*listening < 0) return fail_with_errno("listen");
  if (bind(*listening, (struct sockaddr *)&bound, size) != 0) return fail_with_errno("listen");
  if (listen(*listening, SOMAXCONN) != 0) return fail_with_errno("listen");
  if (getsockname(*listening, (struct sockaddr *)&bound, &size) != 0) return fail_with_errno("listen");

  *address = (endpoint){.address = bound.sin_addr.s_addr, .port = bound.sin_port};
  return OK;
}

/* Most messages are small and have a peer waiting for them, so none may be held back to fill a segment. */
static void disable_nagle(int connection) {
  const int enabled = 1;
  setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled);
}

int socket_accept(int listening) {
  int connection = accept4(listening, NULL, NULL, SOCKET_FLAGS);
  if (connection >= 0) disable_nagle(connection);
  return connection;
}

status socket_start_connect(endpoint peer, int *connection) {
  *connection = socket(AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0);
  if (*connection < 0) return fail_with_errno("open a socket");
  disable_nagle(*connection);

  /* An attempt that a signal interrupts goes on in the background, like one that is in progress. */
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = peer.port, .sin_addr.s_addr = peer.address};
  if (connect(*connection, (struct sockaddr *)&address, sizeof address) == 0) return OK;
  if (errno == EINPROGRESS || errno == EINTR) return OK;
  return FAIL(ERROR_PEER, "%s", strerror(errno));
}

status socket_connect(endpoint peer, wait_limit limit, int *connection) {
  TRY(socket_start_connect(peer, connection));
  TRY(wait_for_socket(*connection, POLLOUT, limit));

  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(*connection, SOL_SOCKET, SO_ERROR, &error, &size);
  return error ? FAIL(ERROR_PEER, "%s", strerror(error)) : OK;
}

/* Whether the result of send or recv means that the connection has ended, rather than that the call must be retried. */
static bool means_closed(ssize_t moved) { return moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR); }

/* Sends if `direction` is POLLOUT, and receives if it is POLLIN. */
static status transfer_all(int connection, char *data, size_t size, short direction, wait_limit limit) {
  size_t done = 0;
  while (done < size) {
    ssize_t moved = direction == POLLOUT ? send(connection, data + done, size - done, MSG_NOSIGNAL)
                                         : recv(connection, data + done, size - done, 0);
    if (means_closed(moved)) return FAIL(ERROR_PEER, "the connection was closed");

    if (moved > 0)
      done += (size_t)moved;
    else
      TRY(wait_for_socket(connection, direction, limit));
  }
  return OK;
}

status socket_send(int connection, const void *data, size_t size, wait_limit limit) {
  return transfer_all(connection, (char *)data, size, POLLOUT, limit);
}

status socket_receive(int connection, void *data, size_t size, wait_limit limit) {
  return transfer_all(connection, data, size, POLLIN, limit);
}

receive_result socket_receive_part(int connection, void *message, uint32_t size, uint32_t *received) {
  ssize_t moved = recv(connection, (char *)message + *received, size - *received, 0);
  if (means_closed(moved)) return RECEIVED_CLOSE;
  if (moved < 0) return RECEIVED_NOTHING;

  *received += (uint32_t)moved;
  if (*received < size) return RECEIVED_PART;

  *received = 0;
  return RECEIVED_ALL;
}

void socket_close(int *descriptor) {
  if (*descriptor >= 0) close(*descriptor);
  *descriptor = -1;
}
