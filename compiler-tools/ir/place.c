#include "compiler-tools/ir/place.h"

phrase place_name(const dialect *words, place where) {
  if (where.rank == NONE) return phrase_of("the plan");
  phrase name = phrase_of("rank %u", where.rank);
  if (where.lane != NONE) name = phrase_of("%s %s %u", name.text, words->lane, where.lane);
  if (where.step != NONE) name = phrase_of("%s %s %u", name.text, words->step, where.step);
  if (where.inner != NONE) name = phrase_of("%s.%u", name.text, where.inner);
  return name;
}
