#include "runtime/comm/mailbox.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* A name that Linux chooses is a zero and five hexadecimal digits. */
enum { NAME_BYTES = 6, ADDRESS_BYTES = offsetof(struct sockaddr_un, sun_path) + NAME_BYTES };

/* A datagram with no bytes of its own, and room for one descriptor. */
typedef struct {
  struct sockaddr_un peer;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} letter;

/* The room for control data ends with the one descriptor, so that Linux drops any further ones. */
static struct msghdr header_of(letter *parts) {
  return (struct msghdr){.msg_name = &parts->peer,
                         .msg_namelen = ADDRESS_BYTES,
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

  /* Binding to nothing but the family asks for a name. */
  *mailbox = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (*mailbox < 0 || bind(*mailbox, (struct sockaddr *)&own, sizeof own.sun_family) != 0 ||
      getsockname(*mailbox, (struct sockaddr *)&own, &size) != 0)
    return FAIL(ERROR_SYSTEM, "cannot make a socket for the host's other containers: %s", strerror(errno));

  *address = address_of(&own);
  return OK;
}

status mailbox_send(int mailbox, mailbox_address to, int descriptor, bool *is_sent) {
  letter parts = {.peer.sun_family = AF_UNIX};
  memcpy(parts.peer.sun_path, to.name, NAME_BYTES);

  struct msghdr header = header_of(&parts);
  struct cmsghdr *rights = (struct cmsghdr *)parts.control;
  *rights = (struct cmsghdr){.cmsg_len = header.msg_controllen, .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);

  /* The second error means that too many descriptors are on their way. */
  *is_sent = sendmsg(mailbox, &header, MSG_NOSIGNAL) == 0;
  if (*is_sent || errno == EAGAIN || errno == ETOOMANYREFS) return OK;
  return FAIL(ERROR_PEER, "%s", strerror(errno));
}

bool mailbox_receive(int mailbox, mailbox_address *from, int *descriptor) {
  letter parts = {0};
  struct msghdr header = header_of(&parts);
  if (recvmsg(mailbox, &header, MSG_CMSG_CLOEXEC) < 0) return false;

  /* A name of another length could begin like a mailbox's. */
  *from = header.msg_namelen == ADDRESS_BYTES ? address_of(&parts.peer) : (mailbox_address){{0}};

  const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
  *descriptor = -1;
  if (rights && rights->cmsg_type == SCM_RIGHTS) memcpy(descriptor, CMSG_DATA(rights), sizeof *descriptor);
  return true;
}
