#include "runtime/plans/plan_list.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "support/settings.h"

status plan_list_add(plan_list *list, const weft_plan *handle, const char *origin) {
  listed_plan added = {.plan = (weft_plan *)handle, .origin = arena_print(&list->memory, "%s", origin)};
  if (!added.origin) return ERROR_MEMORY;
  TRY(VECTOR_PUSH(&list->memory, list->plans, added));
  plan_retain(handle);
  return OK;
}

static status add_file(plan_list *list, const char *path) {
  weft_plan *loaded;
  TRY((status)weft_plan_load(path, &loaded));
  status added = plan_list_add(list, loaded, path);
  weft_plan_free(loaded);
  return added;
}

static status add_file_of_folder(plan_list *list, const char *folder, const char *name) {
  const char *path = arena_print(&list->memory, "%s/%s", folder, name);
  return path ? add_file(list, path) : ERROR_MEMORY;
}

static int is_plan_file(const struct dirent *entry) {
  const char *suffix = strrchr(entry->d_name, '.');
  return entry->d_name[0] != '.' && suffix && (strcasecmp(suffix, ".xml") == 0 || strcasecmp(suffix, ".json") == 0);
}

/* Names are compared by their bytes, since the locale's order may differ between ranks. */
static int by_name(const struct dirent **a, const struct dirent **b) { return strcmp((*a)->d_name, (*b)->d_name); }

status plan_list_add_path(plan_list *list, const char *path) {
  struct dirent **entries;
  int count = scandir(path, &entries, is_plan_file, by_name);
  if (count < 0 && errno == ENOTDIR) return add_file(list, path);
  if (count < 0) return FAIL(ERROR_FILE, "cannot open %s: %s", path, strerror(errno));

  status result = count ? OK : FAIL(ERROR_FILE, "the folder %s holds no .xml or .json file", path);
  for (int i = 0; i < count && result == OK; i++) result = add_file_of_folder(list, path, entries[i]->d_name);

  for (int i = 0; i < count; i++) free(entries[i]);
  free(entries);
  return result;
}

/* The paths are separated by colons, and empty ones are passed over. */
static status add_paths(plan_list *list, const char *paths) {
  for (;;) {
    paths += strspn(paths, ":");
    size_t length = strcspn(paths, ":");
    if (!length) return OK;

    const char *path = arena_print(&list->memory, "%.*s", (int)length, paths);
    if (!path) return ERROR_MEMORY;
    TRY(plan_list_add_path(list, path));
    paths += length;
  }
}

status plan_list_add_from_settings(plan_list *list) {
  for (setting_id id = SETTING_PLANS; id <= SETTING_MSCCL_FOLDER; id++) {
    status result = add_paths(list, setting_value(id));
    if (result != OK) return FAIL(result, "%s: %s", settings[id].name, error_message());
  }
  return OK;
}

void plan_list_free(plan_list *list) {
  VECTOR_EACH (entry, list->plans) weft_plan_free(entry->plan);
  arena_free(&list->memory);
  *list = (plan_list){0};
}

bool plan_list_has(const plan_list *list, const weft_plan *handle) {
  VECTOR_EACH (entry, list->plans)
    if (entry->plan == handle) return true;
  return false;
}

uint64_t plan_list_fingerprint(const plan_list *list) {
  uint64_t fingerprint = 0;
  VECTOR_EACH (entry, list->plans) fingerprint = hash_next(fingerprint, entry->plan->checked.fingerprint);
  return fingerprint;
}
