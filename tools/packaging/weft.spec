# The stand-in for NCCL must not count as NCCL, and the files are installed as they were built.
%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}

Name: weft
Version: @VERSION@
Release: 1
Summary: @SUMMARY@
License: Apache-2.0
AutoReqProv: no
Requires: glibc >= @GLIBC@, jansson, libxml2
Recommends: libibverbs, hwloc-libs

%description
The weft command, the library with its headers, a stand-in for libnccl.so.2,
and some plans. The NVIDIA driver is used where there is one.

%install
cp -a "%{staged}/usr" "%{buildroot}/"

%post -p /sbin/ldconfig
%postun -p /sbin/ldconfig

%files
/usr/bin/weft
/usr/include/weft*.h
/usr/lib/weft
/usr/lib64/libweft.so*
/usr/lib64/cmake/weft
/usr/lib64/pkgconfig/weft.pc
/usr/share/bash-completion/completions/weft
/usr/share/doc/weft
/usr/share/man/man1/weft.1.gz
/usr/share/weft
