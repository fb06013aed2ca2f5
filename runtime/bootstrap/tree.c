#include "runtime/bootstrap/tree.h"

#include <string.h>

#include "support/clock.h"

/* A rank waits this much longer than the rendezvous does, so that it hears whom the rendezvous blames. */
static const uint64_t GRACE_NS = 1000000000;

/* A rank's subtree is the ranks from it up to this one. */
static uint32_t subtree_end(uint32_t rank, uint32_t ranks) {
  return rank ? min_u32(rank + (rank & -rank), ranks) : ranks;
}

static status hear_ruling(int rendezvous, wait_limit limit, ruling *r) {
  status heard = socket_receive(rendezvous, r, sizeof *r, limit);
  if (heard != OK)
    return FAIL(heard, "the process that made the unique id, as a rule rank 0, %s during set-up",
                heard == ERROR_TIMEOUT ? "stopped responding" : "died");
  return r->status == OK ? OK
                         : FAIL((status)min_u32(r->status, ERROR_PEER), "%.*s", (int)sizeof r->message - 1, r->message);
}

static bool link_child(tree *t, int connection, const hello_message *said) {
  for (tree_link *child = t->links + (t->rank > 0); child < t->links + t->link_count; child++) {
    if (child->rank != said->rank || said->purpose >= PURPOSES || child->connections[said->purpose] >= 0) continue;
    child->connections[said->purpose] = connection;
    return true;
  }
  socket_close(&connection);
  return false;
}

static status link_neighbours(tree *t, listener *d, endpoint parent, hello_message hello, wait_limit limit) {
  for (hello.purpose = 0; t->rank && hello.purpose < PURPOSES; hello.purpose++)
    TRY(connect_with_hello(parent, &hello, limit, &t->links[0].connections[hello.purpose]));
  struct pollfd watched[LISTENER_POLL_ENTRIES + 1];
  for (uint32_t missing = PURPOSES * (t->link_count - (t->rank > 0)); missing;) {
    hello_message said;
    listener_poll_entries(d, watched);
    watched[LISTENER_POLL_ENTRIES] = (struct pollfd){limit.interrupt, POLLIN, 0};
    TRY(poll_until(watched, COUNT_OF(watched), limit.deadline_ns));
    if (watched[LISTENER_POLL_ENTRIES].revents || clock_ns() > limit.deadline_ns) return ERROR_ABORTED;
    int connection = listener_accept(d, &said);
    if (connection >= 0) missing -= link_child(t, connection, &said);
  }
  return OK;
}

static status meet(const meeting_point *where, uint64_t timeout_ns, tree *t, listener *d, int *rendezvous) {
  wait_limit limit = {clock_ns() + timeout_ns + GRACE_NS, -1};
  hello_message hello = {where->secret, timeout_ns, PROTOCOL_VERSION, t->rank, t->ranks, d->where, 0};
  status result = connect_with_hello(where->listener, &hello, limit, rendezvous);
  if (result != OK)
    return FAIL(result,
                "cannot reach the process that made the unique id, as a rule rank 0 (%s): it has died, is on another "
                "host and WEFT_SOCKET_IFNAME is not set, or the id has been used or has expired",
                error_message());
  ruling r;
  TRY(hear_ruling(*rendezvous, limit, &r));
  /* If a neighbour has failed, the rendezvous knows which rank is to blame. */
  result = link_neighbours(t, d, r.parent, hello, (wait_limit){limit.deadline_ns, *rendezvous});
  if (result == ERROR_SYSTEM) return result;
  if (result == OK) socket_send(*rendezvous, "", 1, limit);
  return hear_ruling(*rendezvous, limit, &r);
}

status tree_join(const meeting_point *where, uint32_t rank, uint32_t ranks, uint64_t timeout_ns, tree *t) {
  *t = (tree){.rank = rank, .ranks = ranks};
  if (rank) t->links[t->link_count++] = (tree_link){tree_parent(rank), {-1, -1}};
  for (uint32_t step = 1; rank + step < subtree_end(rank, ranks); step *= 2)
    t->links[t->link_count++] = (tree_link){rank + step, {-1, -1}};
  listener d;
  int rendezvous = -1;
  status result = listener_open(&d, where->secret);
  if (result == OK) result = meet(where, timeout_ns, t, &d, &rendezvous);
  socket_close(&rendezvous);
  listener_close(&d);
  return result;
}

void tree_close(tree *t) {
  for (uint32_t i = 0; i < t->link_count; i++)
    for (int purpose = 0; purpose < PURPOSES; purpose++) socket_close(&t->links[i].connections[purpose]);
}

status tree_allgather(const tree *t, const void *own, void *all, size_t size, wait_limit limit, uint32_t *neighbour) {
  const tree_link *children = t->links + (t->rank > 0), *end = t->links + t->link_count;
  char *parts = all;
  memmove(parts + t->rank * size, own, size);
  for (const tree_link *child = children; child < end; child++) {
    *neighbour = child->rank;
    TRY(socket_receive(child->connections[FOR_DATA], parts + child->rank * size,
                       (subtree_end(child->rank, t->ranks) - child->rank) * size, limit));
  }
  if (t->rank) {
    int parent = t->links[0].connections[FOR_DATA];
    *neighbour = t->links[0].rank;
    TRY(socket_send(parent, parts + t->rank * size, (subtree_end(t->rank, t->ranks) - t->rank) * size, limit));
    TRY(socket_receive(parent, all, t->ranks * size, limit));
  }
  for (const tree_link *child = end; child-- > children;) {
    *neighbour = child->rank;
    TRY(socket_send(child->connections[FOR_DATA], all, t->ranks * size, limit));
  }
  return OK;
}
