#include "runtime/inference/arguments.h"

#include "runtime/base/names.h"
#include "runtime/plans/plan.h"

status check_rows(weft_type type, size_t hidden) {
  TRY(check_type(type));
  if (type != WEFT_F16 && type != WEFT_BF16 && type != WEFT_F32)
    return FAIL(ERROR_ARGUMENT, "the rows must be f16, bf16 or f32, not %s", type_names[type]);
  if (!hidden) return FAIL(ERROR_ARGUMENT, "`hidden` is 0");
  if (hidden > MAX_HIDDEN) return FAIL(ERROR_LIMIT, "a hidden size of %zu passes the limit of %d", hidden, MAX_HIDDEN);
  return OK;
}

static uintptr_t end_of(const call_array *array) { return (uintptr_t)array->at + array->count * array->element_bytes; }

static bool are_in_conflict(const call_array *first, const call_array *second, bool may_be_same) {
  if (!first->at || !second->at || !first->count || !second->count) return false;
  if (!first->is_written && !second->is_written) return false;
  if (first->at == second->at && may_be_same) return false;
  return (uintptr_t)first->at < end_of(second) && (uintptr_t)second->at < end_of(first);
}

status check_arrays(const call_array *arrays, size_t count) {
  for (const call_array *array = arrays; array < arrays + count; array++) {
    if (!array->at && array->count && !array->is_optional) return FAIL(ERROR_ARGUMENT, "`%s` is NULL", array->name);
    if ((uintptr_t)array->at % array->element_bytes)
      return FAIL(ERROR_ARGUMENT, "`%s` is not aligned to its %u-byte elements", array->name, array->element_bytes);

    for (const call_array *earlier = arrays; earlier < array; earlier++)
      if (are_in_conflict(earlier, array, array->may_be >> (earlier - arrays) & 1))
        return FAIL(ERROR_ARGUMENT, "`%s` overlaps `%s`", array->name, earlier->name);
  }
  return OK;
}

status check_plan_is(const weft_plan *named, weft_collective wanted, const char *user) {
  if (!named || named->checked.plan.collective == (collective)wanted) return OK;
  return FAIL(ERROR_ARGUMENT, "%s needs an %s, but the collective of plan \"%s\" is %s", user, collectives[wanted].name,
              named->checked.plan.name, collectives[named->checked.plan.collective].name);
}
