//! `vaultsudo mcp`, the thin clients and `vaultsudo init`.

mod audit;
mod clients;
mod init;
mod official;
mod process;
mod proxy;

use serde_json::{Value, json};
use vaultsudo_tests::{Job, wait_for};

/// A client's side of a conversation.
struct Talk(Job);

impl Talk {
    fn send(&self, id: u32, method: &str, params: Value) -> &Self {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.0.send(&format!("{request}\n"));
        self
    }

    fn call(&self, id: u32, name: &str, arguments: Value) -> &Self {
        self.send(id, "tools/call", json!({"name": name, "arguments": arguments}))
    }

    fn cancel(&self, id: u32) {
        let (method, params) = ("notifications/cancelled", json!({"requestId": id}));
        self.0
            .send(&format!("{}\n", json!({"jsonrpc": "2.0", "method": method, "params": params})));
    }

    fn messages(&self) -> Vec<Value> {
        self.0.printed().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    #[track_caller]
    fn answer(&self, id: u32) -> Value {
        let find = || self.messages().into_iter().find(|message| message["id"] == id);
        wait_for(&format!("the answer to {id}"), find)
    }

    /// The text of a call's result, which must be a failure or not.
    #[track_caller]
    fn text(&self, id: u32, is_error: bool) -> String {
        let answer = self.answer(id);
        assert_eq!(answer["result"]["isError"] == true, is_error, "{answer}");
        answer["result"]["content"][0]["text"].as_str().expect("a result").into()
    }
}
