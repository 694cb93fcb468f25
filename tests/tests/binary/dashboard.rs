//! The dashboard's guards and answers, over plain HTTP. `tests/browser` tries the page itself.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::grid::Node;
use crate::user::{assert_has, sum_of_squares};

struct Page {
    host: String,
    /// With a slash at each end.
    root: String,
}

impl Page {
    fn open(node: &Node) -> Self {
        let address = node.ok("dashboard --no-open");
        let (host, token) = address.trim().strip_prefix("http://").unwrap().split_once('/').unwrap();
        assert!(host.starts_with("127.0.0.1:"), "{host}");
        Self { host: host.into(), root: format!("/{token}") }
    }

    /// The whole response. A request with a body is a POST.
    fn send(&self, path: &str, headers: &[&str], body: &str) -> String {
        let method = if body.is_empty() { "GET" } else { "POST" };
        let mut request =
            format!("{method} {path} HTTP/1.1\r\nConnection: close\r\nContent-Type: application/json\r\n");
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            request += &format!("Host: {}\r\n", self.host);
        }
        request.extend(headers.iter().map(|header| format!("{header}\r\n")));
        let (mut stream, mut response) = (TcpStream::connect(&self.host).unwrap(), String::new());
        stream.write_all(format!("{request}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn ask(&self, name: &str, body: &str) -> String {
        self.send(&format!("{}{name}", self.root), &[], body)
    }
}

fn status(response: &str) -> &str {
    &response["HTTP/1.1 ".len()..][..3]
}

#[test]
fn it_refuses_a_missing_token_another_origin_and_another_host_name() {
    let node = Node::new(1, "--name secret-name");
    let page = Page::open(&node);
    for path in ["/", "/api/state", "//api/state", "/0123456789abcdef0123456789abcdef/api/state", "/open/", "/metrics"]
    {
        let response = page.send(path, &[], "");
        assert!(status(&response) == "401" && !response.contains(&page.root), "{path}: {response}");
    }
    let pause = format!("{}api/pause", page.root);
    for header in [
        "Host: grid.example",
        "Host: localhost.grid.example",
        "Origin: http://grid.example",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
        "Sec-Fetch-Site: same-site",
    ] {
        assert_eq!(status(&page.send(&pause, &[header], "true")), "403", "{header}");
    }
    assert_eq!(node.ask("status --json")["paused"], false);
    assert_eq!(status(&page.send(&pause, &["Host: localhost:8", "Origin: http://localhost:8"], "true")), "200");
    assert_eq!(node.ask("status --json")["paused"], true);
    assert_has(&page.ask("", ""), &["200 OK", "default-src 'self'", "frame-ancestors 'none'"]);
    assert_has(&page.ask("api/state", ""), &["secret-name"]);
    assert_eq!(Page::open(&node).root, page.root);
}

#[test]
fn it_changes_only_live_settings_and_all_of_them_or_none() {
    let node = Node::new(1, "");
    let page = Page::open(&node);
    assert_has(&page.ask("api/settings", r#"{"listen": "/ip4/127.0.0.1/tcp/1"}"#), &["400", "brownian config"]);
    assert_has(
        &page.ask("api/settings", r#"{"disk": "1 GB", "threads": "x"}"#),
        &[r#"{"threads":"threads takes a whole number"#],
    );
    node.run("config get disk").prints("20 GB\n");
    assert_eq!(status(&page.ask("api/settings", r#"{"threads": "4"}"#)), "200");
    assert_eq!(node.ask("status --json")["threads"], 4);
}

#[test]
fn a_result_downloads_under_a_harmless_name() {
    let node = Node::new(1, "");
    node.ok("submit job.hocl --wait --name '../\"a\";b'");
    let (page, jobs) = (Page::open(&node), node.ask("jobs --json"));
    let job = jobs[0]["id"].as_str().unwrap();
    let response = page.ask(&format!("api/jobs/{job}/result"), "");
    assert_has(&response, &[&format!("filename*=UTF-8''%2D%2D%2D%2Da%2D%2Db%2D{}%2Etxt", &job[..8])]);
    assert_eq!(response.split_once("\r\n\r\n").unwrap().1, sum_of_squares(100));
    assert_has(&page.ask(&format!("api/jobs/{job}/result?format=csv"), ""), &["Sum,100,338350"]);
    assert_has(&page.ask("api/jobs/--help/result", ""), &["400", "knows no job"]);
}

#[test]
fn a_file_of_a_result_downloads_and_no_other_file_does() {
    let node = Node::new(1, "");
    node.write("files.hocl", r#"< File:"plots/a b.txt":"drawn", Total:3 >"#);
    node.ok("submit files.hocl --wait");
    let page = Page::open(&node);
    assert_has(&page.ask("api/jobs/files/files", ""), &[r#"{"name":"plots/a b.txt","bytes":5}"#, "Total.csv"]);
    assert!(page.ask("api/jobs/files/file?name=plots/a+b.txt", "").ends_with("\r\n\r\ndrawn"));
    for name in ["../node.key", "plots", "", &node.path("files.hocl").display().to_string()] {
        assert_has(&page.ask(&format!("api/jobs/files/file?name={name}"), ""), &["400", "no file"]);
    }
}

#[test]
fn the_metrics_token_outlasts_a_restart_and_opens_nothing_else() {
    let mut node = Node::new(1, "");
    node.submit("job.hocl --open --name 'a\"b\\'");
    let before = Page::open(&node);
    let data = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    let token = node.read(&format!("{data}/brownian/metrics.token"));
    assert_has(&node.ok("metrics"), &["brownian_threads_lent 1\n", r#"name="a\"b\\"}"#, "# EOF"]);

    node.kill();
    node.boot("");
    let page = Page::open(&node);
    let bearer = format!("Authorization: Bearer {token}");
    assert_has(&page.send("/metrics", &[&bearer], ""), &["200 OK", "brownian_reactions_total"]);
    for path in [format!("/{token}/api/state"), before.root] {
        assert_eq!(status(&page.send(&path, &[&bearer], "")), "401");
    }
}
