#include "compiler-tools/check.h"

#include "cli/command.h"
#include "cli/output.h"
#include "compiler-tools/ir/render.h"

static void set_place(json_t *object, place where) {
  const struct {
    const char *key;
    uint32_t value;
  } parts[] = {{"line", where.line},
               {"rank", where.rank},
               {"lane", where.lane},
               {"step", where.step},
               {"inner_step", where.inner}};
  for (size_t i = 0; i < COUNT_OF(parts); i++)
    if (parts[i].value != NONE) json_object_set_new(object, parts[i].key, json_integer(parts[i].value));
}

static json_t *diagnostic_json(const diagnostic *entry, const dialect *words) {
  json_t *object = json_pack("{ss ss}", "severity", entry->severity == SEVERITY_ERROR ? "error" : "warning", "kind",
                             fault_names[entry->kind]);
  phrase storage;
  const char *pointer = diagnostic_pointer(entry, words, &storage);
  set_place(object, entry->place);
  if (pointer) json_object_set_new(object, "pointer", json_text(pointer));
  json_object_set_new(object, "message", json_text(entry->message));
  if (entry->help) json_object_set_new(object, "help", json_text(entry->help));
  if (entry->remarks.count) json_object_set_new(object, "related", json_array());
  VECTOR_EACH (r, entry->remarks) {
    json_t *related = json_object();
    set_place(related, r->place);
    if (words->pointer) json_object_set_new(related, "pointer", json_text(words->pointer(r->place).text));
    json_object_set_new(related, "message", json_text(r->text));
    json_array_append_new(json_object_get(object, "related"), related);
  }
  return object;
}

static status print_as_json(const checked_plan *checked) {
  json_t *list = json_array();
  VECTOR_EACH (entry, checked->diagnostics.list)
    json_array_append_new(list, diagnostic_json(entry, checked->plan.dialect));
  return print_json(json_pack("{so sb ss so}", "file", json_text(checked->file), "valid", checked->valid, "verdict",
                              check_verdict(checked).text, "diagnostics", list));
}

static void print_for_people(const checked_plan *checked) {
  const plan *p = &checked->plan;
  fflush(stdout);
  check_print(checked, stderr);
  if (!checked->valid) return;
  print_text(checked->file);
  printf(": %s%s: %s on %u rank%s, %s\n", p->fragment ? "fragment" : "valid",
         checked->diagnostics.list.count ? ", with warnings" : "", collectives[p->collective].name, p->ranks,
         p->ranks == 1 ? "" : "s",
         !p->serves[OUT_OF_PLACE] ? "in place"
         : p->serves[IN_PLACE]    ? "in place or out of place"
                                  : "out of place");
}

static status check_one(const char *path, bool as_json) {
  checked_plan checked;
  status result = check_file(path, &checked);
  if (result != OK) {
    print_error();
    if (as_json)
      print_json(json_pack("{so sb so s[]}", "file", json_text(path), "valid", false, "error",
                           json_text(error_message()), "diagnostics"));
  } else if (as_json) {
    result = print_as_json(&checked);
  } else {
    print_for_people(&checked);
  }
  if (result == OK && !checked.valid) result = ERROR_PLAN;
  check_free(&checked);
  return result;
}

static status check_all(const arguments *given) {
  if (!given->operand_count) return FAIL(ERROR_ARGUMENT, "name at least one plan, or - for standard input");
  status worst = OK;
  for (int i = 0; i < given->operand_count; i++) {
    status result = check_one(given->operands[i], given->values[FLAG_JSON] != NULL);
    if (result != OK && worst != ERROR_FILE) worst = result;
  }
  return FAIL(worst, "%s", "");
}

const command check_command = {"check", "PLAN...", "Verify plans across all their ranks.", TAKES(FLAG_JSON), check_all};
