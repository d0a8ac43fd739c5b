//! The live stream, as server-sent events: requests as they open and close, and new records.

use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::sleep;
use vaultsudo_common::client::{Command, Reply};

use super::requests::brief;
use crate::answer::{Answer, Failure, spelled_out};
use crate::logins::Who;
use crate::records::RECONNECT;
use crate::{Shared, sight};

/// Each has a connection to the daemon, which allows a process only so many.
static STREAMS: Semaphore = Semaphore::const_new(24);
/// Keeps a proxy from hanging up, and lets the page tell a dead line from a quiet one.
const HEARTBEAT: Duration = Duration::from_secs(15);
const BACKLOG: usize = 64;

/// Its methods give `None` once the client has gone or its token has ended.
struct Stream {
    app: Shared,
    headers: HeaderMap,
    out: mpsc::Sender<String>,
}

pub fn routes() -> Router<Shared> {
    Router::new().route("/events", get(open))
}

async fn open(State(app): State<Shared>, who: Who, headers: HeaderMap) -> Answer {
    let seat = STREAMS.try_acquire();
    let seat = seat.map_err(|_| Failure::unavailable("too many streams are open. Close one."))?;
    let (out, mut queue) = mpsc::channel(BACKLOG);
    let stream = Stream { app, headers, out };
    tokio::spawn(async move {
        sight::of(&who, stream.run()).await;
        drop(seat);
    });
    let events = futures_util::stream::poll_fn(move |context| {
        queue.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    let headers = [("content-type", "text/event-stream"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(events)).into_response())
}

impl Stream {
    async fn run(&self) {
        tokio::select! {
            biased;
            () = self.out.closed() => {}
            _ = self.records() => {}
            _ = self.requests() => {}
            _ = self.heartbeat() => {}
        }
    }

    async fn requests(&self) -> Option<Infallible> {
        let mut is_down = false;
        loop {
            let failure = match self.app.daemon.call(&Command::Watch { session: None }).await {
                Ok(call) => {
                    is_down = false;
                    self.tell("connected", json!({})).await?;
                    loop {
                        match call.reply().await {
                            Ok(Reply::Opened(it)) => self.tell("opened", brief(&it)).await?,
                            Ok(Reply::Closed { id, decision }) => {
                                self.tell("closed", json!({"id": id, "decision": decision}))
                                    .await?;
                            }
                            Ok(_) => {}
                            Err(failure) => break failure,
                        }
                    }
                }
                Err(failure) => failure,
            };
            if !std::mem::replace(&mut is_down, true) {
                self.tell("disconnected", json!({"cause": failure.to_string()})).await?;
            }
            sleep(RECONNECT).await;
        }
    }

    async fn records(&self) -> Option<Infallible> {
        let mut records = self.app.records.0.subscribe();
        loop {
            match records.recv().await {
                Ok((uid, record)) if sight::covers(uid) => self.send("record", record).await?,
                Ok(_) => {}
                Err(_) => self.tell("lagged", json!({})).await?,
            }
        }
    }

    async fn heartbeat(&self) -> Option<Infallible> {
        loop {
            sleep(HEARTBEAT).await;
            self.tell("heartbeat", json!({})).await?;
        }
    }

    async fn tell(&self, event: &str, data: Value) -> Option<()> {
        self.send(event, spelled_out(data)).await
    }

    async fn send(&self, event: &str, data: impl Display) -> Option<()> {
        crate::logins::identify(&self.app, &self.headers).await?;
        self.out.send(format!("event: {event}\ndata: {data}\n\n")).await.ok()
    }
}
