config_setting(
    name = "cuda_off",
    define_values = {"cuda": "off"},
    visibility = ["//visibility:public"],
)
