//! What the queue shows, and what each key does. No input or output happens here.

use std::time::{Duration, Instant};

use vaultsudo_common::grant::Reach;
use vaultsudo_common::request::Request;

use super::keys::Key;
use crate::feed::News;

/// How long a request is on show, with nothing typed, before a key can begin to answer it.
pub const SETTLE: Duration = Duration::from_millis(600);
const FIVE_MINUTES_MS: u64 = 5 * 60 * 1000;
/// Even in four-byte characters, this is within the daemon's limit.
const NOTE_CHARACTERS: usize = 256;

pub struct Queue {
    /// Oldest first.
    pub open: Vec<Entry>,
    /// The request on screen. While an answer is being typed it stays, even if it has closed.
    pub shown: Option<Entry>,
    pub step: Step,
    /// The first row of the request that is on screen.
    pub scroll: usize,
    pub status: String,
    /// Until then, keys that answer are ignored.
    pub settles: Option<Instant>,
    /// Nothing typed before the screen opened may close it and hand the terminal back.
    has_settled: bool,
    /// Makes the code that approving takes, which may be empty.
    new_code: fn() -> String,
}

#[derive(Clone)]
pub struct Entry {
    pub request: Request,
    pub heard: Instant,
}

pub enum Step {
    Browse,
    Confirm {
        reach: Reach,
        code: String,
        typed: String,
    },
    Note {
        typed: String,
    },
    /// Swallows all up to Enter, since the person may be halfway through a password.
    Failed,
}

/// An answer carries the very request that was on screen.
#[derive(Debug, PartialEq)]
pub enum Order {
    Approve(Request, Reach),
    Deny(Request, Option<String>),
    Leave,
}

impl Queue {
    pub fn new(new_code: fn() -> String, now: Instant) -> Self {
        Self {
            open: Vec::new(),
            shown: None,
            step: Step::Browse,
            scroll: 0,
            status: String::new(),
            settles: Some(now + SETTLE),
            has_settled: false,
            new_code,
        }
    }

    /// Says whether this is a request not seen before.
    pub fn hear(&mut self, news: News, now: Instant) -> bool {
        let before = self.open.len();
        match news {
            News::Browse { .. } | News::Restrained { .. } => {}
            News::Connected => self.report(String::new()),
            News::Opened { request } => {
                let entry = Entry { request: *request, heard: now };
                match self.open.iter_mut().find(|old| old.request.id == entry.request.id) {
                    Some(old) => *old = entry,
                    None => self.open.push(entry),
                }
            }
            News::Closed { id, decision } => {
                self.open.retain(|entry| entry.request.id != id);
                if self.shown.as_ref().is_some_and(|shown| shown.request.id == id) {
                    self.report(format!("Request {id}: {}.", decision.as_str()));
                }
            }
            News::Disconnected { cause } => {
                self.open.clear();
                self.report(format!("Reconnecting: {cause}"));
            }
        }
        self.follow(now);
        self.open.len() > before
    }

    /// Call it only once all input that has arrived was passed to [`Self::press`].
    pub fn tick(&mut self, now: Instant) {
        self.settles = self.settles.filter(|&settles| now < settles);
        self.has_settled |= self.settles.is_none();
    }

    pub fn press(&mut self, key: Key, page: usize, now: Instant) -> Option<Order> {
        match key {
            Key::Up => self.scroll = self.scroll.saturating_sub(1),
            Key::Down => self.scroll += 1,
            Key::PageUp => self.scroll = self.scroll.saturating_sub(page),
            Key::PageDown => self.scroll += page,
            _ if matches!(self.step, Step::Browse) => return self.browse(key, page, now),
            _ => return self.type_in(key, now),
        }
        None
    }

    /// Takes the result of an answer to request `id`: what became of it, or why it failed.
    pub fn answered(&mut self, id: &str, result: Result<&str, String>, now: Instant) {
        match result {
            Ok(outcome) => {
                self.open.retain(|entry| entry.request.id != id);
                self.status = format!("Request {id}: {outcome}.");
                self.back(now);
            }
            Err(cause) => (self.step, self.status) = (Step::Failed, cause),
        }
    }

    /// Where the request on screen is among the open ones.
    pub fn position(&self) -> Option<usize> {
        let shown = &self.shown.as_ref()?.request;
        self.open.iter().position(|it| (&it.request.id, it.request.hash) == (&shown.id, shown.hash))
    }

    fn browse(&mut self, key: Key, page: usize, now: Instant) -> Option<Order> {
        match key {
            Key::Interrupt => return Some(Order::Leave),
            Key::Text('q') if self.has_settled => return Some(Order::Leave),
            Key::Left => self.show(self.position()?.checked_sub(1)?, now),
            Key::Right => self.show(self.position()? + 1, now),
            // A run of keys that began too early is ignored to its end.
            Key::Text(_) if self.settles.is_some() => self.settles = Some(now + SETTLE),
            Key::Text(' ') => self.scroll += page,
            Key::Text('b') => self.scroll = self.scroll.saturating_sub(page),
            Key::Text('y') => self.confirm(Reach::Once),
            Key::Text('m') => self.confirm(Reach::For(FIVE_MINUTES_MS)),
            Key::Text('s') => self.confirm(Reach::Session),
            Key::Text('a') => self.confirm(Reach::Always),
            Key::Text('d') if self.shown.is_some() => {
                self.status.clear();
                self.step = Step::Note { typed: String::new() };
            }
            _ => {}
        }
        None
    }

    fn confirm(&mut self, reach: Reach) {
        let Some(shown) = &self.shown else { return };
        if reach != Reach::Once && shown.request.offer.is_none() {
            self.status = "This request can only be approved once.".into();
        } else {
            self.status.clear();
            // What is asked, and what approving allows, are at the top.
            self.scroll = 0;
            self.step = Step::Confirm { reach, code: (self.new_code)(), typed: String::new() };
        }
    }

    fn type_in(&mut self, key: Key, now: Instant) -> Option<Order> {
        let request = || self.shown.as_ref().map(|shown| shown.request.clone());
        match (&mut self.step, key) {
            (_, Key::Escape | Key::Interrupt) | (Step::Failed, Key::Enter) => self.back(now),
            (Step::Confirm { reach, code, typed }, Key::Enter) => {
                if typed.eq_ignore_ascii_case(code) {
                    return Some(Order::Approve(request()?, *reach));
                }
                self.status = "That was not it, so nothing was approved.".into();
                self.back(now);
            }
            (Step::Note { typed }, Key::Enter) => {
                let note = Some(typed.trim().to_owned()).filter(|note| !note.is_empty());
                return Some(Order::Deny(request()?, note));
            }
            (Step::Confirm { typed, .. } | Step::Note { typed }, Key::Backspace) => {
                typed.pop();
            }
            (Step::Confirm { typed, .. }, Key::Text(c))
            | (Step::Note { typed }, Key::Text(c) | Key::Pasted(c)) => {
                typed.extend((typed.chars().count() < NOTE_CHARACTERS).then_some(c));
            }
            _ => {}
        }
        None
    }

    /// Drops what was being typed, and with it the code. Settling again bounds the rate of guesses.
    fn back(&mut self, now: Instant) {
        self.step = Step::Browse;
        self.settles = Some(now + SETTLE);
        self.follow(now);
    }

    fn follow(&mut self, now: Instant) {
        match self.position() {
            _ if !matches!(self.step, Step::Browse) => {}
            Some(position) => self.shown = Some(self.open[position].clone()),
            None => {
                self.shown = None;
                self.show(0, now);
            }
        }
    }

    fn show(&mut self, position: usize, now: Instant) {
        if let Some(entry) = self.open.get(position) {
            (self.shown, self.scroll) = (Some(entry.clone()), 0);
            self.settles = Some(now + SETTLE);
        }
    }

    fn report(&mut self, status: String) {
        if !matches!(self.step, Step::Failed) {
            self.status = status;
        }
    }
}

#[cfg(test)]
mod tests {
    use vaultsudo_common::request::Decision;

    use super::super::keys::Keys;
    use super::*;
    use crate::intent::tests::request;

    /// A queue with requests `a` and `b`, and a clock that moves only when told to.
    struct Scene(Queue, Instant);

    impl Scene {
        fn new() -> Self {
            let now = Instant::now();
            let mut queue = Queue::new(|| "KX".into(), now);
            for id in ["a", "b"] {
                assert!(queue.hear(News::Opened { request: request(id).into() }, now));
            }
            Self(queue, now)
        }

        fn after(&mut self, pause: Duration, text: &str) -> Vec<Order> {
            self.1 += pause;
            self.0.tick(self.1);
            let keys = Keys::default().feed(text.as_bytes());
            keys.into_iter().filter_map(|key| self.0.press(key, 10, self.1)).collect()
        }

        fn cancel(&mut self, id: &str) {
            self.0.hear(News::Closed { id: id.into(), decision: Decision::Cancelled }, self.1);
        }
    }

    #[test]
    fn keys_pressed_as_the_request_changes_answer_nothing_however_long_they_go_on() {
        let mut scene = Scene::new();
        scene.after(SETTLE, "");
        scene.cancel("a");
        (0..9).for_each(|_| assert_eq!(scene.after(SETTLE / 2, "ykx\rd\r"), []));
        assert_eq!(scene.after(SETTLE, "ykx\r"), [Order::Approve(request("b"), Reach::Once)]);
    }

    #[test]
    fn an_answer_that_was_begun_stays_with_its_request() {
        let mut scene = Scene::new();
        scene.after(SETTLE, "dno");
        scene.cancel("a");
        let note = Some("no way".into());
        assert_eq!(scene.after(SETTLE * 9, " way\r"), [Order::Deny(request("a"), note)]);
    }

    #[test]
    fn a_wrong_code_is_one_guess_and_a_pasted_one_is_none() {
        let mut scene = Scene::new();
        assert_eq!(scene.after(SETTLE, "ykk\rkx\rykx\r"), []);
        assert_eq!(scene.after(SETTLE, "y\x1b[200~kx\x1b[201~\r"), []);
    }

    #[test]
    fn neither_typing_ahead_nor_the_rest_of_a_password_closes_the_screen() {
        let mut scene = Scene::new();
        assert_eq!(scene.after(Duration::ZERO, "q"), []);
        scene.0.answered("a", Err("cancelled".into()), scene.1);
        assert_eq!(scene.after(SETTLE, "qwerty\r"), []);
        assert_eq!(scene.after(SETTLE, "q"), [Order::Leave]);
    }

    #[test]
    fn a_wider_grant_needs_an_offer() {
        let mut scene = Scene::new();
        let request = Request { offer: None, ..request("a") }.into();
        assert!(!scene.0.hear(News::Opened { request }, scene.1));
        assert_eq!(scene.after(SETTLE, "akx\rskx\rmkx\r"), []);
    }
}
