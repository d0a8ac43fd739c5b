//! A request's body, and a GraphQL document in one. A mutation at the end is seen, or the body is
//! unreadable.
#![no_main]

#[path = "../../vaultsudo-gateway/src/http/operations.rs"]
mod operations;

use vaultsudo_common::http::UNREADABLE;

fn operations(target: &str, body: &[u8]) -> Vec<String> {
    let request = hyper::Request::post(target).header("content-type", "application/json");
    operations::of(&request.body(()).unwrap().into_parts().0, body).unwrap()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    operations("/", data);
    operations("/graphql", data);
    let query = format!("{}\nmutation M {{ last }}", String::from_utf8_lossy(data));
    let found =
        operations("/graphql", serde_json::json!({ "query": query }).to_string().as_bytes());
    assert!(found == [UNREADABLE] || found.iter().any(|it| it == "mutation.last"));
});
