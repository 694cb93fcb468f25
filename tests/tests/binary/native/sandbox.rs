//! What a command can reach, and what becomes of one that misbehaves. Every excess here is bounded by itself too.

use std::net::TcpListener;

use rustix::process::Signal;

use super::{Scientist, marker, processes, script};
use crate::user::{assert_has, eventually};

#[test]
fn a_command_reaches_nothing_of_the_owners() {
    for owner in Scientist::all() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (home, port) = (owner.path("").display().to_string(), listener.local_addr().unwrap().port());
        owner.write("diary", "private");
        let attempts = [
            &format!("cat {home}/diary"),
            &format!("ls {home}/.local"),
            &format!("touch {home}/planted"),
            &format!("echo >> {home}/tool"),
            &format!("echo > /dev/tcp/127.0.0.1/{port}"),
            &format!("kill -0 {}", std::process::id()),
            "printenv OWNERS_WORD",
            "test -e /etc/shadow",
            "test -w /usr -o -w /etc -o -w /",
            "test -w /proc/sys/kernel/core_pattern",
            "test -e /dev/tty",
            "ls /.sandbox",
            "ls /proc/1/fd",
            "grep 'CapEff:.*[1-9a-f]' /proc/self/status",
            "unshare --user true",
            "test $(grep -c : /proc/net/dev) != 1",
        ];
        let lines = attempts.map(|attempt| format!("({attempt}) &> /dev/null && echo \"{attempt}\"\n"));
        script(&owner, "tool", &(lines.concat() + "ls /proc/self/fd | wc -l"));
        let run = owner.start("run job.hocl", |command| _ = command.env("OWNERS_WORD", "private"));
        run.wait().exits(0).prints("(Exit:0):\"4\":[]\n");
        assert!(!owner.path("planted").exists());
    }
}

#[test]
fn ordinary_scripts_find_what_they_expect() {
    let text = r#"set -e
        echo a; echo b > /dev/stdout; echo note > /dev/stderr; diff <(echo x) <(echo x)
        touch ~/x /dev/shm/x /var/tmp/x "$(mktemp)"; whoami; getent hosts localhost > /dev/null
        perl -MIO::Socket -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => "localhost");
            IO::Socket::INET->new(PeerAddr => "localhost", PeerPort => $s->sockport) or die'
        echo $OMP_NUM_THREADS $WORD; seq 1000 | tee >(gzip > late.gz) > /dev/null"#;
    for user in Scientist::all() {
        let outcome = user.call(text, "--cores 3 --setenv WORD=x=y");
        assert_eq!(outcome, r#"(Exit:0):"a\nb\nbrownian\n3 x=y":["late.gz"]"#);
    }
}

#[test]
fn each_call_starts_afresh_whatever_the_last_one_left() {
    let program = r#"
        extern tool from "tool" in
        let files(n) = ["small":"input", "deep/large":join([for i in 1..300000 yield "line"], ""), str(n):""] in
        let call = replace N:n by tool([str(n)], "stdin", files(n)) in
        let drop = replace out:written::List by trim(out):length(written) in
        < call, drop, for n in 1..3 yield N:n >"#;
    let text = r#"echo $(cat - small; wc -c < deep/large; ls -A | wc -l; find ~ /dev/shm /tmp/left -mindepth 1 | wc -l
            tail -qn +2 /proc/sysvipc/shm | wc -l; cat /proc/[0-9]*/comm | grep -c sleep; test -w small -o -w deep/large; echo $?)
        chmod u+w small; echo changed > small; rm -f small; cp small copy; echo more >> copy || rm copy; mv deep moved
        mkdir -p ~/a/b /tmp/left/x; touch /dev/shm/x; chmod 0 ~/a/b ~/a ~ moved .
        [ $1 = 2 ] && ipcmk -M 1000 > /dev/null
        setsid sleep 300 & exit 0"#;
    for user in Scientist::all() {
        user.write("job.hocl", program);
        let outcome = user.call(text, "--threads 1");
        assert_eq!(outcome, ["\"stdininput1200000 3 0 0 0 1\":1"; 3].join("\n"));
        assert_eq!(user.leftovers(), 0);
    }
}

#[test]
fn thousands_of_inputs_arrive_whole_and_stay_unchanged() {
    for user in Scientist::all() {
        (1..=1500).for_each(|number| user.write(&format!("data/{number}"), "x"));
        user.write("data/large", vec![b'x'; 2_000_000]);
        user.write("rows.csv", "n\n1\n2\n");
        script(&user, "tool", "cat data/* | wc -c; for file in data/*; do echo $1 >> $file; done 2> /dev/null; true");
        let mode = || std::fs::metadata(user.path("data/large")).unwrap().permissions();
        super::shell(&user, "chmod 600 data/large");
        let before = mode();
        user.run("map ./tool --input rows.csv --with data --threads 1").exits(0);
        assert_eq!([user.read("results/1.txt"), user.read("results/2.txt")], ["2001500\n"; 2]);
        assert_eq!((user.read("data/large").len(), mode()), (2_000_000, before));
    }
}

#[test]
fn only_regular_files_come_back() {
    for user in Scientist::all() {
        user.write("diary", "private");
        let home = user.path("").display().to_string();
        let text = format!(
            "ln -s {home}/diary link; ln -s {home} folder; ln /etc/passwd hard; mkfifo pipe; mkdir -p sub empty
             echo x > sub/closed; chmod 0 sub/closed sub; perl -e 'chdir; for (1..3000) {{ mkdir q(d); chdir q(d) }}' "
        );
        let outcome = user.call(&text, "");
        // Whether the deep directories are seen depends on when the sandbox looks.
        assert!(outcome.ends_with(r#":"":["sub/closed"]"#), "{outcome}");
        assert_eq!((user.read("diary").as_str(), user.leftovers()), ("private", 0));
    }
}

#[test]
fn a_call_that_passes_a_limit_ends_and_keeps_what_it_printed() {
    for user in Scientist::all() {
        let name = marker(&user);
        for (text, options, ending) in [
            ("kill -SEGV $$", "", "signal 11 (segmentation fault)"),
            ("[ $HOSTNAME = sandbox ] && kill -KILL 1; exit 7", "", "Exit:7"),
            ("sleep 100", "--set seconds=3", "TimedOut"),
            (
                "for i in 1 2 3 4; do (head -c 30M /dev/zero; sleep 100) | tail & done; wait",
                "--memory 80MB",
                "80.0 MB of memory",
            ),
            (&format!("exec -a {name} perl -e 'for (1..1100) {{ fork or last }} sleep 100'"), "", "1024 processes"),
            ("truncate -s 1T sparse", "", "Limit"),
        ] {
            assert_has(&user.call(&format!("echo started; {text}"), options), &[ending, ":\"started\":[]"]);
        }
        assert_eq!((processes(&name).len(), user.leftovers()), (0, 0));
    }
}

#[test]
fn memory_that_processes_share_counts_once() {
    let text = r#"perl -e '$x = "a"; $x x= 40e6; for (1..5) { fork or last } sleep 1; 1 while wait > 0'"#;
    for user in Scientist::all() {
        assert_eq!(user.call(text, "--memory 150MB"), r#"(Exit:0):"":[]"#);
    }
}

#[test]
fn a_call_stops_and_dies_with_the_process_that_made_it() {
    for user in Scientist::all() {
        let name = marker(&user);
        script(&user, "tool", &format!("touch file; setsid bash -c 'exec -a {name} sleep 300' & wait"));
        let run = user.start("run job.hocl", |_| ());
        let is = |state: &str| processes(&name).first().is_some_and(|fields| fields[0] == state);
        eventually("the call to start", || is("S"));
        run.signal(Signal::STOP);
        eventually("the call to stop", || is("T"));
        run.signal(Signal::CONT);
        eventually("the call to go on", || is("S"));
        run.signal(Signal::KILL);
        eventually("the call and its files to go", || processes(&name).is_empty() && user.leftovers() == 0);
    }
}
