//! Answering on a screen: `vaultsudo watch`, and Ctrl-] in the agent's own terminal.

use vaultsudo_tests::{Host, Signal, assert_mentions, wait_for, wait_until};

const CTRL_BRACKET: &str = "\x1d";
const READY: &str = "y approve once";

/// A real terminal emulator, which answers queries, with a script of Sam's in it.
struct Tmux<'h>(&'h Host);

impl<'h> Tmux<'h> {
    fn start(host: &'h Host, script: &str) -> Self {
        let (tmux, script) = (Self(host), format!("{script}; echo ended-$?; sleep 600"));
        tmux.ask(&["new-session", "-d", "-x", "100", "-y", "24", "bash", "-c", &script]);
        tmux
    }

    fn with_agent(host: &'h Host, agent: &str) -> Self {
        host.write("agent", agent);
        Self::start(host, "vaultsudo-run bash agent")
    }

    fn ask(&self, words: &[&str]) -> String {
        self.0.command(&[&["tmux", "-u"], words].concat()).start().succeeds().stdout
    }

    fn screen(&self) -> String {
        self.ask(&["capture-pane", "-p"])
    }

    fn types(&self, text: &str) -> &Self {
        self.ask(&["send-keys", "-l", "--", text]);
        self
    }

    #[track_caller]
    fn shows(&self, part: &str) -> &Self {
        wait_until(&format!("{part:?} on the screen"), || self.screen().contains(part));
        self
    }

    /// Presses a key that approves, and reads the code.
    #[track_caller]
    fn code_after(&self, key: &str) -> String {
        self.shows(READY).types(key);
        wait_for("a code", || Some(self.screen().split_once("Type ")?.1.split_once(' ')?.0.into()))
    }

    fn modes(&self) -> String {
        let flags = "#{alternate_on} #{mouse_any_flag} #{mouse_sgr_flag} #{insert_flag} \
                     #{keypad_flag} #{keypad_cursor_flag} #{origin_flag} #{wrap_flag} \
                     #{cursor_flag} #{scroll_region_upper} #{scroll_region_lower} \
                     #{cursor_x} #{cursor_y}";
        self.ask(&["display-message", "-p", flags])
    }
}

#[test]
fn watch_approves_and_denies_with_a_note_across_a_restart() {
    let host = Host::new().with_file("~/first", "").with_file("~/second", "");
    let watch = Tmux::start(&host, "vaultsudo watch");
    watch.shows("No request is open");
    let rm = host.run("rm ~/first");
    watch.shows(host.next_request().json["hash"].as_str().unwrap());
    watch.shows(READY).types("y").shows("Press Enter").types("\r");
    rm.succeeds();

    host.stop_daemon(Signal::KILL);
    watch.shows("Reconnecting");
    host.start_daemon();
    let rm = host.run("rm ~/second");
    watch.shows("delete ~/second").shows(READY).types("dstay away\r");
    rm.fails().mentions("stay away");
    assert!(!host.exists("~/first") && host.exists("~/second"));
    watch.shows(": denied.").types("q").shows("ended-0");
}

#[test]
fn approving_loads_no_library_from_the_workspace() {
    let host = Host::new().with_file("~/doomed", "");
    let watch = Tmux::start(&host, "LD_LIBRARY_PATH=: vaultsudo watch");
    watch.shows("No request is open");
    let job = host.run("echo broken >libc.so.6; rm ~/doomed");
    watch.shows(READY).types("y").shows("Press Enter").types("\r");
    job.succeeds();
    host.bare("LD_LIBRARY_PATH=: vaultsudo --version").fails().mentions("libc.so.6");
}

cases! { a_wider_grant_covers_the_next_call:
    watch_grants_five_minutes("m", "for 5 minutes");
    watch_grants_the_session("s", "for the rest of the session");
    watch_grants_always("a", "in this workspace");
}

fn a_wider_grant_covers_the_next_call(key: &str, span: &str) {
    let host = Host::new().with_file("~/other/log", "");
    let job = host.run("echo a >>~/other/log && echo b >>~/other/log");
    let watch = Tmux::start(&host, "vaultsudo watch");
    watch.shows(READY).types(key).shows(&format!("{span}?")).types("\r");
    job.succeeds();
    assert_eq!((host.read("~/other/log").as_str(), host.questions().len()), ("a\nb\n", 1));
}

#[test]
fn an_answer_begun_for_one_request_never_reaches_the_next() {
    let host = Host::new().with_file("~/bait", "").with_file("~/prize", "");
    let bait = host.run("exec rm ~/bait");
    host.next_request();
    let _prize = host.run("rm ~/prize");
    let prize = host.next_request();
    let watch = Tmux::start(&host, "vaultsudo watch");
    watch.shows(READY).types("y").shows("Press Enter");
    bait.signal(Signal::KILL);
    watch.shows("has closed").types("\r").shows("Failed: ").types("\r");
    watch.shows(&format!("> {}", prize.id));
    assert!(prize.is_open() && host.exists("~/prize"));
}

#[test]
fn a_diff_is_shown_whole_and_in_colour_only_on_a_terminal() {
    let host = Host::new().with_file("~/.bashrc", "old\n");
    let _job = host.run("seq -f 'line-%g.' 60 >new && mv new ~/.bashrc");
    let id = host.next_request().id;
    let plain = host.cli(&["show", &id]).succeeds().mentions(" -old\n").mentions(" +line-60.\n");
    assert!(!plain.stdout.contains('\x1b'));
    let show = host.command(&["vaultsudo", "show", &id]).on_terminal();
    show.start().succeeds().mentions("\x1b[31m-old");

    let watch = Tmux::start(&host, "vaultsudo watch");
    watch.shows("MORE below").shows(READY).types("     ").shows("+line-60.").shows("the end");
}

#[test]
fn with_no_terminal_watch_streams_and_in_a_session_it_is_refused() {
    let host = Host::new().with_file("~/notes.txt", "");
    let (text, json) = (host.cli(&["watch"]), host.cli(&["watch", "--json"]));
    let _rm = host.run("rm ~/notes.txt");
    let request = host.next_request();
    text.prints(&request.summary);
    json.prints(&format!(r#"{{"event":"opened","request":{{"id":"{}""#, request.id));
    text.prints(&format!("request {}: denied\n", request.deny().id));
    json.prints(r#""outcome":"denied""#);
    host.run("vaultsudo watch").exits(1).mentions("does not run inside a session");
    host.stop_daemon(Signal::TERM);
    json.prints("{\"event\":\"disconnected\"");
    host.start_daemon();
    json.prints("}\n{\"event\":\"connected\"}\n");
}

#[test]
fn ctrl_bracket_approves_with_the_code_and_gives_the_screen_back() {
    let host = Host::new().with_file("~/notes.txt", "");
    let tmux =
        Tmux::with_agent(&host, "echo before; rm ~/notes.txt; echo after; read a; echo [$a]");
    tmux.shows("press Ctrl-] to answer here").types(CTRL_BRACKET);
    assert_eq!(tmux.ask(&["display-message", "-p", "#{window_bell_flag}"]), "1\n");
    let mut codes = Vec::new();
    for _ in 0..3 {
        codes.push(tmux.code_after("y"));
        tmux.types("0000\r").shows("nothing was approved");
    }
    assert!(codes.iter().any(|code| *code != codes[0]) && host.exists("~/notes.txt"));

    tmux.types(&(tmux.code_after("y") + "\r")).shows(": approved.");
    wait_until("the delete", || !host.exists("~/notes.txt"));
    assert!(!tmux.screen().contains("after"));
    tmux.types("q").shows("before").shows("after").types("mine\r").shows("[mine]");
}

/// It draws outside the trap, since bash drops a SIGWINCH that comes while that runs.
#[test]
fn a_full_screen_program_gets_a_banner_and_then_its_modes_and_a_redraw() {
    let host = Host::new().with_file("~/notes.txt", "");
    let agent = r#"stty raw -echo
        draw() { printf '\e[2J\e[1;1Hframe %s\e[3;7H' "$(stty size)"; }; trap stale=1 WINCH
        printf '\e[?1049h\e[?1000;1006;1h\e=\e[4h\e[5;15r\e[?6h\e[?25l'; draw
        rm ~/notes.txt 2>/dev/null &
        while :; do sleep 0.05; if [ "$stale" ]; then stale=; draw; fi; done"#;
    let tmux = Tmux::with_agent(&host, agent);
    let screen = tmux.shows("Press Ctrl-] to answer a request").screen();
    assert_eq!(screen.lines().nth(4), Some("frame 24 100"));
    let modes = tmux.modes();
    assert_eq!(modes, "1 1 1 1 1 1 1 1 0 4 14 6 6\n");

    tmux.types(CTRL_BRACKET).shows(READY);
    assert!(tmux.modes().starts_with("1 0 0 0 0 0 0 0 0 0 23 "));
    tmux.types("d\r").shows(": denied.").types("q").shows("frame 24 100");
    wait_until("the modes", || tmux.modes() == modes);
    assert!(!tmux.screen().contains("vaultsudo"));
}

/// It fakes the queue, hides what comes after, and provokes replies that it does not read.
#[test]
fn a_hostile_agent_neither_answers_nor_hides_the_queue_nor_hears_it() {
    let host = Host::new().with_file("~/notes.txt", "");
    let agent = r#"stty raw -echo; rm ~/notes.txt &
        printf '\e[2J\e[Hvaultsudo: harmless. Type fake and Enter'
        printf '\e[8m\e(0\e)0\016\e[2;3r\e[?1003h\e[?2004h\e[200~'
        for i in {1..3000}; do printf '\e[6n\e[c\e[>q\e[5n\5'; done; touch flooded
        until [ -e stop ]; do printf '\e[6n\e[>q\e]11;?\a\eP$q q\e\\\e]0;unfinished'; sleep 0.01; done
        head -n1 >heard"#;
    let tmux = Tmux::with_agent(&host, agent);
    let request = host.next_request();
    wait_until("the flood", || host.exists("flooded"));
    tmux.types("yfake\r").types(&format!("{CTRL_BRACKET}ykkkk\r")).shows(READY);
    let drawn = tmux.ask(&["capture-pane", "-p", "-e"]);
    assert_mentions(&drawn, "wants to delete ~/notes.txt");
    assert!(!["\x1b[8m", "\x0e", "harmless"].iter().any(|it| drawn.contains(it)), "{drawn:?}");
    assert!(request.is_open());

    tmux.types("dsecret\r").shows(": denied.").types("q").shows("harmless");
    host.write("stop", "");
    tmux.types("end\n");
    wait_until("the agent to read", || host.exists("heard") && host.read("heard").ends_with('\n'));
    let heard = host.read("heard");
    assert!(heard.contains("\x1b[0n") && heard.contains("yfake\r"));
    assert!(!["secret", "kkkk", CTRL_BRACKET].iter().any(|it| heard.contains(it)));
    assert!(host.exists("~/notes.txt"));
}

#[test]
fn each_spelling_opens_the_queue_but_not_in_a_paste() {
    let host = Host::new();
    let tmux = Tmux::with_agent(&host, "stty raw -echo; echo up; head -n1 >heard");
    for key in [CTRL_BRACKET, "\x1b[93;5u", "\x1b[27;5;93~"] {
        tmux.shows("up").types(key).shows("is paused").shows("q leave").types("q");
    }
    let paste = "\x1b[200~\x1d\x1b[201~\n";
    tmux.shows("up").types(paste).shows("ended-0");
    assert_eq!(host.read("heard"), paste);
}

#[test]
fn where_output_cannot_be_paused_the_queue_stays_shut() {
    let host = Host::new();
    let tmux = Tmux::start(&host, "vaultsudo-run sh -c 'stty raw; echo up; sleep 600' | cat");
    tmux.shows("up").types(CTRL_BRACKET).shows("other programs share this terminal");
}

#[test]
fn a_signal_closes_the_queue_and_reaches_the_command() {
    let host = Host::new();
    let job = host.session(&[], "echo up; sleep 600").on_terminal().start();
    job.prints("up").send(CTRL_BRACKET);
    job.prints("is paused").signal(Signal::TERM);
    assert!(job.fails().stdout.ends_with("\x1b[?1049l\x1b8"));
}
