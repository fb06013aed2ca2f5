# Test rules depend on these names. Nothing here measures coverage.
[
    filegroup(
        name = name,
        visibility = ["//visibility:public"],
    )
    for name in [
        "coverage_report_generator",
        "lcov_merger",
    ]
]
