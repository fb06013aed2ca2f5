"""Puts files into a program."""

def embedded_text(name, srcs):
    """Makes a C file that defines `const char NAME[]`: the files one after another, and a zero."""
    native.genrule(
        name = name,
        srcs = srcs,
        outs = [name + ".c"],
        cmd = "(echo 'const char %s[] = \"\"'; cat $(SRCS) | od -An -v -to1 | sed 's/ /\\\\/g; s/.*/\"&\"/'; echo ';') >$@" % name,
    )
