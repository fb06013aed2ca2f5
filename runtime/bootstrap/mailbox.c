#include "runtime/bootstrap/mailbox.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "runtime/bootstrap/fork_guard.h"

/* A name that Linux chooses is a zero and five hexadecimal digits. */
enum { NAME_BYTES = 6, ADDRESS_BYTES = offsetof(struct sockaddr_un, sun_path) + NAME_BYTES };

/* A datagram, with room for one descriptor. */
typedef struct {
  struct sockaddr_un peer;
  struct iovec body;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} datagram;

/* The room for control data ends with the one descriptor, so that Linux drops any further ones. */
static struct msghdr header_of(datagram *parts) {
  return (struct msghdr){.msg_name = &parts->peer,
                         .msg_namelen = ADDRESS_BYTES,
                         .msg_iov = &parts->body,
                         .msg_iovlen = 1,
                         .msg_control = parts->control,
                         .msg_controllen = CMSG_LEN(sizeof(int))};
}

static mailbox_address address_of(const struct sockaddr_un *socket_address) {
  mailbox_address address = {{0}};
  memcpy(address.name, socket_address->sun_path, NAME_BYTES);
  return address;
}

status mailbox_open(int *mailbox, mailbox_address *address) {
  struct sockaddr_un own = {.sun_family = AF_UNIX};
  socklen_t size = sizeof own;

  fork_guard_begin();
  *mailbox = fork_guard_end(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

  /* Binding to nothing but the family asks for a name. */
  if (*mailbox < 0 || bind(*mailbox, (struct sockaddr *)&own, sizeof own.sun_family) != 0 ||
      getsockname(*mailbox, (struct sockaddr *)&own, &size) != 0)
    return FAIL(ERROR_SYSTEM, "cannot make a socket for the host's other processes: %s", strerror(errno));

  *address = address_of(&own);
  return OK;
}

status mailbox_send(int mailbox, const mailbox_letter *letter, bool *is_sent) {
  datagram parts = {.peer.sun_family = AF_UNIX, .body = {.iov_base = letter->body, .iov_len = letter->size}};
  memcpy(parts.peer.sun_path, letter->peer.name, NAME_BYTES);

  struct msghdr header = header_of(&parts);
  struct cmsghdr *rights = (struct cmsghdr *)parts.control;
  *rights = (struct cmsghdr){.cmsg_len = header.msg_controllen, .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(rights), &letter->descriptor, sizeof letter->descriptor);
  if (letter->descriptor < 0) header.msg_controllen = 0;

  /* The second error means that too many descriptors are on their way. */
  *is_sent = sendmsg(mailbox, &header, MSG_NOSIGNAL) >= 0;
  if (*is_sent || errno == EAGAIN || errno == ETOOMANYREFS) return OK;
  return FAIL(ERROR_PEER, "%s", strerror(errno));
}

bool mailbox_receive(int mailbox, mailbox_letter *letter) {
  datagram parts = {.body = {.iov_base = letter->body, .iov_len = letter->size}};
  struct msghdr header = header_of(&parts);
  if (letter->size) memset(letter->body, 0, letter->size);
  if (recvmsg(mailbox, &header, MSG_CMSG_CLOEXEC) < 0) return false;

  /* A name of another length could begin like a mailbox's. */
  letter->peer = header.msg_namelen == ADDRESS_BYTES ? address_of(&parts.peer) : (mailbox_address){{0}};

  const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
  letter->descriptor = -1;
  if (rights && rights->cmsg_type == SCM_RIGHTS)
    memcpy(&letter->descriptor, CMSG_DATA(rights), sizeof letter->descriptor);
  return true;
}
