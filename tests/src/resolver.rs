//! The scratch machine's DNS server.

use std::fs;
use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use simple_dns::rdata::{CNAME, RData, TXT};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::{Host, ROOT};

const ADDRESS: &str = "127.0.0.53";

/// ```text
/// let resolver = Resolver::start(&host);
/// let address = resolver.publish("api.example.com");
/// let server = TcpListener::bind((address, 443));
/// ```
pub struct Resolver<'h> {
    host: &'h Host,
    zone: Arc<Mutex<Zone>>,
}

#[derive(Default)]
struct Zone {
    records: Vec<(String, RData<'static>)>,
    asked: Vec<String>,
}

impl<'h> Resolver<'h> {
    /// Also replaces the machine's `/etc/resolv.conf` and `/etc/hosts`. Start it before a session.
    pub fn start(host: &'h Host) -> Self {
        for (name, text) in [
            ("resolv.conf", format!("nameserver {ADDRESS}\n")),
            ("hosts", "127.0.0.1 localhost\n::1 localhost\n".into()),
            ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        ] {
            let (path, copy) = (format!("/etc/{name}"), format!("/srv/.{name}"));
            // Under systemd one is a symlink into /run, which is empty here.
            if let (Ok(target), false) = (fs::read_link(&path), fs::exists(&path).unwrap()) {
                let target = std::path::Path::new("/etc").join(target);
                fs::create_dir_all(target.parent().unwrap()).unwrap();
                fs::write(target, "").unwrap();
            }
            fs::write(&copy, text).unwrap();
            rustix::mount::mount_bind(copy, path).unwrap();
        }
        let socket = UdpSocket::bind((ADDRESS, 53)).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let zone = Arc::<Mutex<Zone>>::default();
        let served = Arc::downgrade(&zone);
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let (received, Some(zone)) = (socket.recv_from(&mut query), served.upgrade()) {
                if let Ok((length, client)) = received {
                    _ = socket.send_to(&zone.lock().unwrap().answer(&query[..length]), client);
                }
            }
        });
        Self { host, zone }
    }

    /// Gives the name a new address that counts as public, on which the test can listen.
    pub fn publish(&self, name: &str) -> IpAddr {
        let address =
            IpAddr::from([203, 0, 113, 1 + self.zone.lock().unwrap().records.len() as u8]);
        let add = ["ip", "address", "add", &address.to_string(), "dev", "lo"];
        self.host.command(&add).user(ROOT).start().succeeds();
        self.point(name, address);
        address
    }

    /// Adds any address to the name.
    pub fn point(&self, name: &str, address: IpAddr) {
        match address {
            IpAddr::V4(address) => self.add(name, RData::A(address.into())),
            IpAddr::V6(address) => self.add(name, RData::AAAA(address.into())),
        }
    }

    pub fn alias(&self, name: &str, of: &'static str) {
        self.add(name, RData::CNAME(CNAME(Name::new_unchecked(of))));
    }

    pub fn text(&self, name: &str, text: &'static str) {
        self.add(name, RData::TXT(TXT::new().with_string(text).unwrap()));
    }

    /// The names that it was asked about since the last call, sorted, each once.
    pub fn asked(&self) -> Vec<String> {
        let mut asked = std::mem::take(&mut self.zone.lock().unwrap().asked);
        asked.sort();
        asked.dedup();
        asked
    }

    fn add(&self, name: &str, data: RData<'static>) {
        self.zone.lock().unwrap().records.push((name.into(), data));
    }
}

impl Zone {
    fn answer(&mut self, query: &[u8]) -> Vec<u8> {
        let query = Packet::parse(query).unwrap();
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        let kind = query.questions[0].qtype;
        let mut name = query.questions[0].qname.to_string().to_lowercase();
        reply.questions = query.questions;
        self.asked.push(name.clone());
        if self.records.iter().all(|(owner, _)| *owner != name) {
            *reply.rcode_mut() = RCODE::NameError;
        }
        // Newest first, so an alias comes before the older name that it stands for.
        for (owner, data) in self.records.iter().rev() {
            if *owner == name && [kind, TYPE::CNAME.into()].contains(&QTYPE::from(data.type_code()))
            {
                let owner = Name::new_unchecked(owner);
                reply.answers.push(ResourceRecord::new(owner, CLASS::IN, 60, data.clone()));
                if let RData::CNAME(alias) = data {
                    name = alias.0.to_string();
                }
            }
        }
        reply.build_bytes_vec().unwrap()
    }
}
