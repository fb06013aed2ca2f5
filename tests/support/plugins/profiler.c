/* Stands in for a profiler that NVTX loads, and prints the ranges that it is given. */
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static int push(const char *name) { return fprintf(stderr, "range %s\n", name); }
static int pop(void) { return fprintf(stderr, "end of range\n"); }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t find_table) {
  const NvtxExportTableCallbacks *callbacks = find_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table;
  unsigned size;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size)) return 0;
  *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
