/* Which optimised form of a plan a call takes. The runtime and the simulator both choose by these rules. */
#ifndef WEFT_COMPILER_FORM_H
#define WEFT_COMPILER_FORM_H

#include "compiler-tools/cost.h"

/* The first two move data in bulk: through scratch, or straight between the users' buffers. */
typedef enum { FORM_STAGED, FORM_DIRECT, FORM_PACKETS, FORMS } plan_form;

enum { MIN_MESSAGE_BYTES = 16 };

/* `named` is the protocol that the user asks for, and `packet_room` the bytes for flags and packets in a half of the
 * arena. */
bool form_fits_arena(const plan_cost *cost, protocol how, protocol named, uint64_t segment_bytes, double packet_room);

/* The time to expect of a call that runs direct in some share of cases, and staged in the others. */
static inline double form_expected_ns(double staged_ns, double direct_ns, double direct_share) {
  return direct_share * direct_ns + (1 - direct_share) * staged_ns;
}

/* A form that cannot be had has an estimate with no lanes, but the staged one must be there. `direct_share` is that of
 * the calls whose buffers peers will be able to reach. */
plan_form form_choose(const estimate by_form[FORMS], protocol named, double direct_share);

#endif
