//! The policy editor. All of it is the owner's alone, and works on files with their rights.

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use vaultsudo_audit::Record;
use vaultsudo_common::Digest;
use vaultsudo_common::client::{Command, MESSAGE_BYTES, Reply, Search, Searched};
use vaultsudo_common::saving::{Effect, Saving};
use vaultsudo_editor::{DEFAULT_NAME, Daemon, Desk, Document, handover, workspaces};

use crate::Shared;
use crate::answer::{Answer, Failure, Json, Params, answer, extended, verbatim};
use crate::draft::Model;
use crate::logins::Owner;

/// So that the text still fits a request's body once it is JSON.
const TEXT_BYTES: usize = MESSAGE_BYTES / 2;

/// A replay holds several compiled policies, so there is one at a time.
static REVIEWING: Mutex<()> = Mutex::const_new(());
/// Each draft costs money, and holds a thread for as long as the model takes.
static DRAFTING: Mutex<()> = Mutex::const_new(());

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    file: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Edit {
    file: String,
    /// The file's hash when it was opened, or none if there was no file.
    previous: Option<Digest>,
    text: String,
    seal: Option<Digest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wish {
    sentence: String,
}

/// The server, for work that blocks.
struct Bench {
    app: Shared,
    runtime: Handle,
    desk: Desk,
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/policy", get(list))
        .route("/policy/file", get(open))
        .route("/policy/review", post(review))
        .route("/policy/save", post(save))
        .route("/policy/propose", post(propose))
        .route("/policy/draft", post(draft))
}

/// Does `work` off the server's thread, to its end even if the client hangs up.
async fn apart(
    app: Shared,
    work: impl FnOnce(&Bench) -> Result<Value> + Send + 'static,
) -> Result<Value, Failure> {
    let runtime = Handle::current();
    let work = move || work(&Bench { app, runtime, desk: Desk::here()? });
    let outcome = tokio::task::spawn_blocking(work).await.map_err(Failure::refused)?;
    outcome.map_err(|error| {
        error.downcast().unwrap_or_else(|error| Failure::refused(format!("{error:#}")))
    })
}

async fn list(State(app): State<Shared>, _: Owner) -> Answer {
    let work = |bench: &Bench| {
        let mut files = bench.desk.files();
        for layer in ["user", "admin"] {
            let is_offered = layer == "user" || bench.desk.uid == 0;
            let default = format!("{layer}/{DEFAULT_NAME}");
            if is_offered && !files.contains(&default) {
                files.push(default);
            }
        }
        files.extend(bench.projects().unwrap_or_default());
        let files = files.iter().filter_map(|id| Some(describe(id, &bench.desk.open(id).ok()?)));
        let (model, no_model) = match Model::of(&bench.desk) {
            Ok(model) => (Some(model.describe()), None),
            Err(error) => (None, Some(format!("{error:#}"))),
        };
        Ok(json!({"files": Vec::from_iter(files), "model": model, "no_model": no_model}))
    };
    answer(apart(app, work).await?)
}

fn describe(id: &str, document: &Document) -> Value {
    json!({
        "file": id,
        "layer": document.layer,
        "path": document.shown(),
        "hash": document.hash(),
        "read_only": document.writable().err().map(|error| error.to_string()),
    })
}

async fn open(
    State(app): State<Shared>,
    _: Owner,
    Params(Named { file }): Params<Named>,
) -> Answer {
    let work = move |bench: &Bench| {
        let document = bench.open(&file)?;
        let text = document.text();
        ensure!(
            text.len() <= TEXT_BYTES,
            "{} is over {} KiB. Use `vaultsudo policy edit`.",
            document.shown(),
            TEXT_BYTES >> 10
        );
        Ok(extended(describe(&file, &document), json!({"text": text})))
    };
    verbatim(apart(app, work).await?)
}

async fn review(State(app): State<Shared>, _: Owner, Json(edit): Json<Edit>) -> Answer {
    let turn = REVIEWING.lock().await;
    let work = move |bench: &Bench| {
        let _turn = turn;
        let (document, text) = bench.resume(&edit)?;
        let review = vaultsudo_editor::review(&document, &text, bench);
        let needs = |it: Effect| it.needs(it >= Effect::Loosens && bench.has_password());
        Ok(extended(&review, json!({"needs": review.effect.map(needs)})))
    };
    answer(apart(app, work).await?)
}

async fn save(State(app): State<Shared>, _: Owner, Json(edit): Json<Edit>) -> Answer {
    let seal = edit.seal.ok_or_else(|| Failure::bad("give the `seal` of this text's review"))?;
    let work = move |bench: &Bench| {
        let (document, text) = bench.resume(&edit)?;
        Ok(json!({"hash": vaultsudo_editor::save(&document, &text, seal, true, bench)?}))
    };
    answer(apart(app, work).await?)
}

async fn propose(State(app): State<Shared>, _: Owner, Json(edit): Json<Edit>) -> Answer {
    let work = move |bench: &Bench| {
        let code = handover::leave(&edit.file, &bench.resume(&edit)?.0, &edit.text)?;
        Ok(json!({"command": format!("vaultsudo policy edit --proposed {code}")}))
    };
    answer(apart(app, work).await?)
}

async fn draft(State(app): State<Shared>, _: Owner, Json(Wish { sentence }): Json<Wish>) -> Answer {
    let busy = |_| Failure::refused("the model is still at work on another draft. Let it finish.");
    let turn = DRAFTING.try_lock().map_err(busy)?;
    let work = move |bench: &Bench| {
        let _turn = turn;
        Ok(json!({"text": Model::of(&bench.desk)?.draft(&sentence)?}))
    };
    verbatim(apart(app, work).await?)
}

impl Bench {
    fn projects(&self) -> Result<Vec<String>> {
        let all = workspaces(&self.desk, self)?;
        Ok(all.iter().filter_map(|path| Some(format!("project{}", path.to_str()?))).collect())
    }

    /// A token is no key to the file system, so it reaches only the projects that had a session.
    fn open(&self, id: &str) -> Result<Document> {
        if id.starts_with("project") && !self.projects()?.iter().any(|known| known == id) {
            return Err(Failure::missing("none of your latest sessions had that workspace").into());
        }
        self.desk.open(id)
    }

    /// The file, if it is still the one that was opened, and the bytes that would replace it.
    fn resume(&self, edit: &Edit) -> Result<(Document, Vec<u8>)> {
        let document = self.open(&edit.file)?;
        let is_same = document.hash() == edit.previous;
        ensure!(is_same, "{} has changed since it was opened. Open it again.", document.shown());
        let text = document.dress(&edit.text);
        Ok((document, text))
    }

    fn has_password(&self) -> bool {
        let status = || self.runtime.block_on(self.app.daemon.one(&Command::Status));
        self.desk.uid != 0 && matches!(status(), Ok(Reply::Status(status)) if status.polkit)
    }
}

impl Daemon for Bench {
    fn search(&self, query: Search) -> Result<(Vec<Record>, Searched)> {
        Ok(self.runtime.block_on(self.app.daemon.search(query))?)
    }

    fn admit(&self, saving: Saving) -> Result<()> {
        Ok(self.runtime.block_on(self.app.daemon.done(&Command::SavePolicy(Some(saving))))?)
    }
}
