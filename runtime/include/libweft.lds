WEFT_0.1 {
  global:
    weft_builder_create;
    weft_builder_finish;
    weft_builder_free;
    weft_builder_lane;
    weft_builder_move;
    weft_builder_result;
    weft_builder_step;
    weft_comm_abort;
    weft_comm_check;
    weft_comm_create;
    weft_comm_create_local;
    weft_comm_create_with;
    weft_comm_describe;
    weft_comm_destroy;
    weft_comm_dump;
    weft_comm_set_hooks;
    weft_comm_shrink;
    weft_comm_split;
    weft_deregister;
    weft_exchange_create;
    weft_exchange_destroy;
    weft_exchange_run;
    weft_explain;
    weft_get_unique_id;
    weft_last_error;
    weft_mem_alloc;
    weft_mem_free;
    weft_plan_buffer_counts;
    weft_plan_describe;
    weft_plan_free;
    weft_plan_load;
    weft_plan_load_memory;
    weft_plan_save;
    weft_prepare;
    weft_register;
    weft_run;
    weft_run_group;
    weft_version;
  local:
    *;
};

WEFT_0.2 {
  global:
    weft_plan_synthesize;
} WEFT_0.1;

WEFT_0.3 {
  global:
    weft_allreduce_rmsnorm;
    weft_comm_create_launched;
    weft_comm_describe_memory;
    weft_comm_grow;
    weft_comm_resume;
    weft_comm_suspend;
    weft_estimate;
    weft_experts_combine;
    weft_experts_create;
    weft_experts_destroy;
    weft_experts_dispatch;
    weft_experts_handle_bytes;
    weft_run_one_sided;
    weft_window_create;
    weft_window_destroy;
} WEFT_0.2;
