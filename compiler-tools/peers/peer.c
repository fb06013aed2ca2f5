#include <stdarg.h>

#include "compiler-tools/formats/format.h"
#include "compiler-tools/peers/rules.h"

const char *const peer_names[PEERS] = {
    [PEER_MSCCL] = "msccl", [PEER_AZURE] = "msccl-azure", [PEER_RCCL] = "rccl", [PEER_MSCCLPP] = "mscclpp"};

enum { MAX_MESSAGE_BYTES = 512 };

diagnostic *break_rule(peer_check *check, severity level, place where, const char *format, ...) {
  static const char *const titles[PEERS] = {
      [PEER_MSCCL] = "MSCCL", [PEER_AZURE] = "Azure's MSCCL", [PEER_RCCL] = "RCCL", [PEER_MSCCLPP] = "MSCCL++"};
  uint32_t *said;
  if (map_slot(&check->memory, &check->said, (uintptr_t)format, 0, &said) != OK) {
    check->out->out_of_memory = true;
    return NULL;
  }
  if (*said != NONE) return NULL;
  *said = 0;

  char message[MAX_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return report(check->out, level, ADVICE_TARGET, where, "%s %s", titles[check->peer], message);
}

static status apply_rules(peer_check *check) {
  const plan *plan = &check->checked->plan;
  const dialect *needed = check->peer == PEER_MSCCLPP ? &mscclpp_words : &msccl_xml_words;
  if (plan->dialect != needed) {
    phrase help = phrase_of("weft convert --to %s --target %s writes a plan that fits, or says why there is none",
                            needed->name, peer_names[check->peer]);
    add_help(check->out, refuse(check, plan->place, "reads only %s", needed->name), help.text);
    return OK;
  }

  if (check->peer == PEER_MSCCLPP) {
    TRY(check_mscclpp_ops(check));
    return check_mscclpp_order(check);
  }
  check_msccl_text(check);
  return check_msccl_elements(check);
}

status check_for_peer(checked_plan *checked, peer_runtime peer, bool *fits) {
  peer_check check = {.checked = checked, .peer = peer, .out = &checked->diagnostics};
  status result = checked->valid ? apply_rules(&check) : OK;
  arena_free(&check.memory);

  diagnostics_settle(check.out);
  *fits = checked->runnable && !check.out->reported[SEVERITY_ERROR][ADVICE_TARGET];
  return result == OK && check.out->out_of_memory ? FAIL(ERROR_MEMORY, "out of memory for diagnostics") : result;
}
