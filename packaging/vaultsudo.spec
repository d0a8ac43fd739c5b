# The files come built, stripped and compressed.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: vaultsudo
Version: @VERSION@
Release: @REVISION@
Summary: @SUMMARY@
License: MIT
Packager: @MAINTAINER@
Recommends: dbus, polkit, systemd

%description
@DESCRIPTION@

%install
cp -a "%{staged}/." "%{buildroot}"

%post
@AFTER_INSTALL@

%preun
[ "$1" = 0 ] || exit 0
@BEFORE_REMOVE@

%postun
[ "$1" = 0 ] || exit 0
@AFTER_REMOVE@

%files
%defattr(-, root, root, -)
@FILES@
