/* Plans in the order in which they are tried. A list is an owner of each of its plans. A zeroed list is empty. */
#ifndef WEFT_RUNTIME_PLANS_PLAN_LIST_H
#define WEFT_RUNTIME_PLANS_PLAN_LIST_H

#include "runtime/plans/plan.h"

typedef struct {
  weft_plan *plan;
  const char *origin; /* its file, or else its name */
} listed_plan;

typedef struct {
  arena memory;
  VECTOR(listed_plan) plans;
} plan_list;

status plan_list_add(plan_list *list, const weft_plan *handle, const char *origin);
/* Adds a file, or the .xml and .json files of a folder in the order of their names. One that does not load is an
 * error. */
status plan_list_add_path(plan_list *list, const char *path);
/* Adds the plans that WEFT_PLANS, MSCCL_XML_FILES and MSCCL_ALGO_DIR name. */
status plan_list_add_from_settings(plan_list *list);
void plan_list_free(plan_list *list);

bool plan_list_has(const plan_list *list, const weft_plan *handle);
/* It is equal for lists of the same texts in the same order. */
uint64_t plan_list_fingerprint(const plan_list *list);

#endif
