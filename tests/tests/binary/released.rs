//! What users stored with each released version opens whole. `tests/released/README.md` describes the archives.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::user::{Process, User, eventually, repository};

/// How a multiaddress starts in its binary form: `/ip4/127.0.0.1/tcp/`.
const LOOPBACK_TCP: [u8; 6] = [4, 127, 0, 0, 1, 6];

/// The unpacked files of one release.
struct Release(User);

fn each_release(check: impl Fn(&Release)) {
    let files = fs::read_dir(repository("tests/released")).unwrap().map(|file| file.unwrap().path());
    let archives: Vec<_> = files.filter(|path| path.to_string_lossy().ends_with(".tar.gz")).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let user = User::new();
        let mut tar = Command::new("tar");
        Process::start(tar.arg("-xzof").arg(archive).current_dir(user.path(""))).wait().exits(0);
        check(&Release(user));
    }
}

impl Release {
    fn expected(&self, what: &str) -> String {
        self.0.json("expected.json")[what].as_str().unwrap().into()
    }

    /// Takes the port at which `node` remembers its one peer, so that nothing else answers when it dials.
    fn reserve_port_known_to(&self, node: &str) -> TcpListener {
        let book = fs::read(self.0.path(&format!("{node}/grid/peers"))).unwrap();
        let port = book.windows(8).find_map(|bytes| bytes.strip_prefix(&LOOPBACK_TCP)).unwrap();
        let (port, mut listener) = (u16::from_be_bytes(port.try_into().unwrap()), None);
        eventually("a remembered port to be free", || {
            listener = TcpListener::bind(("127.0.0.1", port)).ok();
            listener.is_some()
        });
        listener.unwrap()
    }

    fn start(&self, node: &str, reserved: Option<TcpListener>, options: &str) -> Process {
        let port = reserved.map_or(0, |listener| listener.local_addr().unwrap().port());
        let listen = format!("--no-mdns --listen /ip4/127.0.0.1/tcp/{port}");
        let mut process =
            self.0.start(&format!("node --always --normal-priority {listen} --data-dir {node} {options}"));
        eventually("a node to start", || {
            assert!(!process.has_ended(), "the node stopped");
            self.0.run(&format!("peers --data-dir {node}")).status == Some(0)
        });
        process
    }
}

#[test]
fn a_saved_run_goes_on() {
    each_release(|release| {
        release.0.run("resume --data-dir local").exits(0).prints(&release.expected("slow"));
    });
}

#[test]
fn a_sweep_keeps_its_files() {
    each_release(|Release(user)| {
        user.ok("map probe.wasm --input runs.csv -- write {name}");
        assert_eq!([user.read("results/1/a.dat"), user.read("results/2/b.dat")], ["written\n"; 2]);
    });
}

#[test]
fn a_grid_keeps_its_members_tickets_settings_and_jobs() {
    each_release(|release| {
        let ports = ["member", "founder"].map(|node| release.reserve_port_known_to(node));
        let [founders_port, members_port] = ports;
        let _founder = release.start("founder", Some(founders_port), "--threads 1");
        let _member = release.start("member", Some(members_port), "--threads 1");
        let _late = release.start("late", None, &format!("--threads 0 --join {}", release.expected("ticket")));
        let ask = |line: &str| release.0.ok(&format!("{line} --data-dir founder"));
        eventually("the old member, and a new one with an old ticket", || ask("peers").lines().count() == 3);

        assert_eq!(release.0.ok("config get disk --data-dir member"), "3 GB\n");
        assert_eq!(ask("result finished"), release.expected("small"));
        assert_eq!(ask("result running --wait"), release.expected("slow"));
        ask("resume limited");
        assert_eq!(ask("result limited --wait"), release.expected("slow"));
        ask("inject open 1000");
        ask("close open");
        assert_eq!(ask("result open --wait"), "1111\n");
    });
}
