/* Passes an id among some members, without the tree, which may have lost any rank. Followers call at the leader's door,
 * where they wait until it comes. */
#include "runtime/comm/bootstrap_rank.h"
#include "support/clock.h"

static status lead(member *m, uint32_t followers, uint32_t key, const weft_unique_id *id, wait_limit limit) {
  struct pollfd watched[LISTENER_POLL_ENTRIES];
  while (followers) {
    hello_message said;
    int connection = listener_accept(&m->reunion, &said);
    bool agrees = connection >= 0 && said.purpose == key;
    followers -= agrees && socket_send(connection, id, sizeof *id, limit) == OK;
    listener_poll_entries(&m->reunion, watched);
    if (connection < 0 &&
        (clock_ns() > limit.deadline_ns || poll_until(watched, LISTENER_POLL_ENTRIES, limit.deadline_ns) != OK))
      return FAIL(ERROR_TIMEOUT, "timed out: %u of the ranks that stay have not come with the same list", followers);
    socket_close(&connection);
  }
  return OK;
}

static status follow(const member *m, uint32_t leader, uint32_t key, weft_unique_id *id, wait_limit limit,
                     int *connection) {
  hello_message hello = {
      .secret = m->secret, .version = PROTOCOL_VERSION, .rank = m->tree.rank, .ranks = m->tree.ranks, .purpose = key};
  TRY(connect_with_hello(m->reunions[leader], &hello, limit, connection));
  return socket_receive(*connection, id, sizeof *id, limit);
}

status member_pass_id(weft_comm *comm, uint32_t leader, uint32_t followers, uint32_t key, weft_unique_id *id) {
  member *m = (member *)comm;
  wait_limit limit = {clock_ns() + comm_timeout_ns(comm), -1};
  int connection = -1;
  if (leader == m->tree.rank) return lead(m, followers, key, id, limit);
  status result = follow(m, leader, key, id, limit, &connection);
  socket_close(&connection);
  if (result == ERROR_TIMEOUT) return FAIL(result, "timed out: rank %u has not made the call", leader);
  return result == ERROR_PEER ? FAIL(result, "rank %u has gone, or excludes other ranks", leader) : result;
}
