//! The page's files, built into the program.

use axum::Router;
use axum::http::header::{CONTENT_TYPE, LINK};
use axum::routing::get;

use crate::Shared;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/", $name), include_str!(concat!("../page/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "style.css",
    "views.css",
    "policy.css",
    "api.js",
    "app.js",
    "charts.js",
    "code.js",
    "dom.js",
    "feed.js",
    "format.js",
    "icons.js",
    "parts.js",
    "passkeys.js",
    "views/audit.js",
    "views/draft.js",
    "views/enrol.js",
    "views/changes.js",
    "views/grants.js",
    "views/live.js",
    "views/login.js",
    "views/policy.js",
    "views/queue.js",
    "views/records.js",
    "views/report.js",
    "views/request.js",
    "views/review.js",
    "views/session.js",
    "views/sessions.js",
    "views/usage.js",
];

pub fn routes() -> Router<Shared> {
    // A browser would otherwise learn of each module only from the one that imports it.
    let modules = FILES.iter().filter(|(path, _)| path.ends_with(".js"));
    let preload = Vec::from_iter(modules.map(|(path, _)| format!("<{path}>; rel=modulepreload")));
    FILES.iter().fold(Router::new(), |routes, &(path, text)| {
        let (path, kind) = match path.rsplit('.').next() {
            Some("html") => ("/", "text/html; charset=utf-8"),
            Some("css") => (path, "text/css; charset=utf-8"),
            Some("svg") => (path, "image/svg+xml"),
            _ => (path, "text/javascript; charset=utf-8"),
        };
        let file =
            ((path == "/").then(|| [(LINK, preload.join(", "))]), [(CONTENT_TYPE, kind)], text);
        routes.route(path, get(move || async move { file }))
    })
}
