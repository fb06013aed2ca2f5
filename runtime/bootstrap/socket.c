#include "runtime/bootstrap/socket.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/settings.h"

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

static status system_failure(const char *what) { return FAIL(ERROR_SYSTEM, "cannot %s: %s", what, strerror(errno)); }

/* Of interfaces that are wanted alike, the loopback comes last. */
static uint64_t interface_place(const struct ifaddrs *each) {
  if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET || !(each->ifa_flags & IFF_UP)) return UINT64_MAX;
  uint32_t place = setting_preference(SETTING_INTERFACE, each->ifa_name, each->ifa_name);
  return place == NONE ? UINT64_MAX : pair_key(place, each->ifa_flags & IFF_LOOPBACK);
}

static status interface_address(struct sockaddr_in *address) {
  struct ifaddrs *all;
  uint64_t best = UINT64_MAX;
  *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  if (strcmp(setting_value(SETTING_INTERFACE), "lo") == 0) return OK;
  if (getifaddrs(&all) != 0) return system_failure("list the network interfaces");
  for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
    if (interface_place(each) >= best) continue;
    best = interface_place(each);
    address->sin_addr = ((const struct sockaddr_in *)each->ifa_addr)->sin_addr;
  }
  freeifaddrs(all);
  if (best != UINT64_MAX) return OK;
  return FAIL(ERROR_ARGUMENT, "%s is \"%s\", which is no interface with an IPv4 address",
              setting_name(SETTING_INTERFACE), setting_value(SETTING_INTERFACE));
}

static int without_delay(int connection) {
  if (connection >= 0) setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  return connection;
}

status poll_until(struct pollfd *watched, size_t count, uint64_t deadline_ns) {
  for (;;) {
    uint64_t left = minus_or_zero(deadline_ns, clock_ns());
    int ready = poll(watched, count, (int)min_u64(divide_up(left, 1000000), INT32_MAX));
    if (ready > 0) return OK;
    if (ready < 0 && errno == EINVAL) return FAIL(ERROR_SYSTEM, "cannot wait on %zu sockets; raise ulimit -n", count);
    if (ready < 0 && errno != EINTR) return system_failure("wait on a socket");
    if (!left) return FAIL(ERROR_TIMEOUT, "timed out");
  }
}

static status await(int descriptor, short events, wait_limit limit) {
  struct pollfd watched[] = {{descriptor, events, 0}, {limit.interrupt, POLLIN, 0}};
  TRY(poll_until(watched, COUNT_OF(watched), limit.deadline_ns));
  return watched[0].revents ? OK : FAIL(ERROR_ABORTED, "interrupted");
}

status socket_listen(int *listener, endpoint *where) {
  struct sockaddr_in address;
  TRY(interface_address(&address));
  socklen_t size = sizeof address;
  *listener = socket(AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0);
  if (*listener < 0 || bind(*listener, (void *)&address, size) != 0 || listen(*listener, SOMAXCONN) != 0 ||
      getsockname(*listener, (void *)&address, &size) != 0)
    return system_failure("listen");
  *where = (endpoint){address.sin_addr.s_addr, address.sin_port, 0};
  return OK;
}

int socket_accept(int listener) { return without_delay(accept4(listener, NULL, NULL, SOCKET_FLAGS)); }

status socket_dial(endpoint where, int *connection) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = where.port, .sin_addr.s_addr = where.address};
  *connection = without_delay(socket(AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0));
  if (*connection < 0) return system_failure("open a socket");
  if (connect(*connection, (void *)&address, sizeof address) == 0 || errno == EINPROGRESS || errno == EINTR) return OK;
  return FAIL(ERROR_PEER, "%s", strerror(errno));
}

status socket_connect(endpoint where, wait_limit limit, int *connection) {
  int error = 0;
  TRY(socket_dial(where, connection));
  TRY(await(*connection, POLLOUT, limit));
  getsockopt(*connection, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
  return error ? FAIL(ERROR_PEER, "%s", strerror(error)) : OK;
}

static status exchange(int connection, char *data, size_t size, short direction, wait_limit limit) {
  for (size_t done = 0; done < size;) {
    ssize_t moved = direction == POLLOUT ? send(connection, data + done, size - done, MSG_NOSIGNAL)
                                         : recv(connection, data + done, size - done, 0);
    if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR))
      return FAIL(ERROR_PEER, "the connection was closed");
    if (moved < 0) TRY(await(connection, direction, limit));
    if (moved > 0) done += (size_t)moved;
  }
  return OK;
}

status socket_send(int connection, const void *data, size_t size, wait_limit limit) {
  return exchange(connection, (char *)data, size, POLLOUT, limit);
}

status socket_receive(int connection, void *data, size_t size, wait_limit limit) {
  return exchange(connection, data, size, POLLIN, limit);
}

void socket_close(int *descriptor) {
  if (*descriptor >= 0) close(*descriptor);
  *descriptor = -1;
}
