#include "compiler-tools/form.h"

/* Each message needs at least a vector, and perhaps a flag. Packets are worth their while only if the call is one pass,
 * so unless the user has asked for them, whole chunks must fit. A packet is twice as long as its data. */
bool form_fits_arena(const plan_cost *cost, protocol how, protocol named, uint64_t segment_bytes, double packet_room) {
  const bool needs_one_pass = how == PROTOCOL_PACKETS && named != PROTOCOL_PACKETS;
  const double chunk_bytes = needs_one_pass ? (double)segment_bytes / cost->segment_chunks : 0;
  return 2 * cost->scratch_chunks * (chunk_bytes + MIN_MESSAGE_BYTES) <= packet_room;
}

plan_form form_choose(const estimate by_form[FORMS], protocol named, double direct_share) {
  const estimate staged = by_form[FORM_STAGED], direct = by_form[FORM_DIRECT], packets = by_form[FORM_PACKETS];

  /* The estimate flatters passes in which one rank has most of the work. A call that is long enough for several passes
   * repays the entries of the direct kernel in any case. */
  const bool direct_is_faster = direct.lanes && (direct.ns < staged.ns || (direct.is_direct && staged.passes > 1));
  const double bulk_ns = direct_is_faster ? form_expected_ns(staged.ns, direct.ns, direct_share) : staged.ns;

  if (packets.lanes && (named == PROTOCOL_PACKETS || packets.ns < bulk_ns)) return FORM_PACKETS;
  return direct_is_faster ? FORM_DIRECT : FORM_STAGED;
}
