//! Tells of the session's requests as they open. The agent can imitate all of this, so no answer is
//! read here.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use vaultsudo_common::control::Stream;
use vaultsudo_common::sentinel::Restraint;
use vaultsudo_common::wire;

use super::browser::{self, Browser};
use crate::daemon::Call;
use crate::feed::{Feed, News};
use crate::notice;

/// For the relay, which knows where on the terminal there is room.
#[derive(Serialize, Deserialize)]
pub struct Notice {
    /// Set when a request has opened, or there is news of a push for it.
    pub text: Option<String>,
    /// Whether `text` is of a request that has just opened.
    pub is_new: bool,
    /// How many are open now.
    pub open: usize,
    /// Set if `text` is of this, and not of a request.
    pub restraint: Option<Restraint>,
}

/// Follows `call` on a thread of its own, so that neither the daemon nor a full stderr can hold up
/// the relay. With a terminal, each [`Notice`] comes out of the socket returned.
pub fn announce(
    call: Call,
    session: String,
    layout: [Stream; 3],
    browser: Option<Browser>,
    frozen: Arc<AtomicBool>,
) -> Result<Option<UnixStream>> {
    let pair = layout.contains(&Stream::Terminal).then(UnixStream::pair).transpose()?;
    let (relay, receiver) = pair.unzip();
    let show = move |mut notice: Notice| {
        if let Some(restraint) = notice.restraint {
            frozen.store(restraint.frozen, Ordering::Relaxed);
        }
        if let Some(text) = notice.text.as_mut().filter(|_| layout[2] != Stream::Terminal) {
            let _ = io::stderr().write_all(std::mem::take(text).as_bytes());
        }
        let _ = relay.as_ref().map(|relay| wire::send(relay, &notice, &[]));
    };
    thread::Builder::new()
        .spawn(move || follow(&session, call, browser, show))
        .context("cannot start a thread")?;
    Ok(receiver)
}

fn follow(session: &str, call: Call, browser: Option<Browser>, show: impl Fn(Notice)) {
    let mut feed = Feed::new(Some(session.into()), Some(call));
    let (mut open, mut told) = (HashMap::new(), Restraint::default());
    loop {
        let (mut text, mut restraint, known) = (None, None, open.len());
        match feed.wait() {
            News::Opened { request } => {
                let mut news = String::new();
                let said = open.entry(request.id.clone()).or_insert_with(|| {
                    let how = notice::how_to_answer(&request);
                    news = format!("vaultsudo: {}{how}", notice::question(&request));
                    HashSet::new()
                });
                news.extend(notice::pushes(&request).filter(|line| said.insert(line.clone())));
                if news.is_empty() {
                    continue;
                }
                text = Some(news);
            }
            News::Closed { id, .. } => _ = open.remove(&id),
            News::Disconnected { .. } => open.clear(),
            News::Browse { page } => {
                browser::open(browser.clone(), page);
                continue;
            }
            News::Restrained { restraint: new } if new != told => {
                text = Some(notice::restrained(session, told, new));
                (told, restraint) = (new, Some(new));
            }
            News::Restrained { .. } | News::Connected => continue,
        }
        show(Notice { text, is_new: open.len() > known, open: open.len(), restraint });
    }
}
