//! The real apt and dpkg, with a database and a repository of the test's own.

use std::os::unix::fs::MetadataExt;

use vaultsudo_tests::{ALEX, Host, assert_mentions};

use crate::{approved, as_root};

const REPOSITORY: &str = r#"
for folder in /etc/apt /etc/dpkg /var/lib/dpkg /var/lib/apt /var/cache/apt /var/log /opt /usr/games; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
mkdir -p /etc/apt/{apt.conf,preferences}.d /var/lib/dpkg/{info,updates} /var/log/apt /srv/repo
touch /var/lib/dpkg/status
echo 'deb [trusted=yes] copy:/srv/repo ./' > /etc/apt/sources.list
cd /srv/repo
mkdir -p tree/DEBIAN tree/opt/greet tree/usr/games tree/etc/dpkg
printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: greets\n' > tree/DEBIAN/control
printf '#!/bin/sh -e\ninstall -d -o alex /opt/greet/data\ngrep -q root /etc/shadow\n' > tree/DEBIAN/postinst
chmod 755 tree/DEBIAN/postinst
install -m 4755 /bin/true tree/opt/greet/greet
for folder in usr/games etc/dpkg; do ln -s /opt/greet/greet tree/$folder; done
dpkg-deb -Znone --build tree greet.deb
{ cat tree/DEBIAN/control; echo Filename: ./greet.deb; stat -c 'Size: %s' greet.deb
  echo SHA256: $(sha256sum < greet.deb | cut -c-64); } > Packages"#;

#[test]
fn apt_updates_installs_and_removes_with_one_question_each() {
    let host = Host::new();
    as_root(&host, REPOSITORY);
    host.run("apt-get update").fails();
    for line in ["update", "install -y greet", "reinstall -y greet"] {
        let (output, question) = approved(&host, &format!("sudo apt-get {line}"));
        assert!(output.status.success(), "{output:#?}");
        assert_mentions(
            &question,
            &format!("run /usr/bin/apt-get {line} as root, with the password"),
        );
    }
    let stat = |path| host.path(path).metadata().unwrap();
    assert_eq!(
        (stat("/opt/greet/greet").uid(), stat("/opt/greet/greet").mode() & 0o7777),
        (0, 0o4755)
    );
    assert_eq!(stat("/opt/greet/data").uid(), ALEX.uid);
    assert!(host.path("/usr/games/greet").is_symlink());
    approved(&host, "sudo apt-get remove -y greet");
    assert!(!host.exists("/opt/greet/greet"));
}

/// A session has a bundle of its own mounted there.
#[test]
fn the_systems_authorities_can_be_replaced() {
    let (host, bundle) = (Host::new(), "/etc/ssl/certs/ca-certificates.crt");
    as_root(
        &host,
        &format!("mount -t tmpfs -o mode=755 tmpfs /etc/ssl/certs; echo old > {bundle}"),
    );
    let script =
        format!("grep -q BEGIN {bundle}; echo new > {bundle}.new; mv {bundle}.new {bundle}");
    host.works(&format!("cp {bundle} earlier"));
    for change in ["sed -i s/old/new/ $0", "mv $0 $0.old", "cp earlier $0.new; mv $0.new $0"] {
        let output = approved(&host, &format!("sudo sh -c '{change}' {bundle}")).0;
        output.mentions("busy");
    }
    assert_eq!(host.read(bundle), "old\n");
    let output = approved(&host, &format!("sudo sh -ec '{script}'")).0;
    assert!(output.status.success(), "{output:#?}");
    assert_eq!(host.read(bundle), "new\n");
}
