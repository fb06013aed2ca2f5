"""Forwards to the native rules."""

def java_runtime(**arguments):
    native.java_runtime(**arguments)

def java_toolchain(**arguments):
    native.java_toolchain(**arguments)

def java_import(**arguments):
    native.java_import(**arguments)

def java_binary(**arguments):
    native.java_binary(**arguments)

def java_library(**arguments):
    native.java_library(**arguments)
